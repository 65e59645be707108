package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	nats "github.com/hawser/hawser"
)

func spellings[E ~int | ~uint8](words ...string) (all []any) {
	for _, v := range []E{0, 1, 2, 3, 4, 5, 6} {
		text, err := json.Marshal(v)
		all = append(all, fmt.Sprint(v), string(text), err != nil)
	}
	for _, word := range words {
		var v E
		err := json.Unmarshal(must(json.Marshal(word)), &v)
		all = append(all, int(v), err != nil)
	}
	return all
}

func values() {
	try("ack policy", func(*run) []any { return spellings[nats.AckPolicy]("all", "explicit", "flow_control", "other", "") })
	try("deliver policy", func(*run) []any { return spellings[nats.DeliverPolicy]("last", "undefined", "last_per_subject") })
	try("unknown deliver policy", func(*run) []any { return results(json.Unmarshal([]byte(`"other"`), new(nats.DeliverPolicy)) != nil) })
	try("replay policy", func(*run) []any { return spellings[nats.ReplayPolicy]("original", "other", "") })
	try("retention policy", func(*run) []any { return spellings[nats.RetentionPolicy]("workqueue", "other", "") })
	try("discard policy", func(*run) []any { return spellings[nats.DiscardPolicy]("new", "NEW", "other", "") })
	try("storage type", func(*run) []any { return spellings[nats.StorageType]("memory", "other", "") })
	try("compression", func(*run) []any { return spellings[nats.StoreCompression]("s2", "other", "") })
	try("operations", func(*run) []any {
		return results(fmt.Sprint(nats.KeyValuePut, nats.KeyValueDelete, nats.KeyValuePurge, nats.KeyValueOp(9)))
	})
	try("error values", func(*run) (all []any) {
		for _, sentinel := range sentinels {
			if e, ok := errors.AsType[nats.JetStreamError](sentinel); ok {
				all = append(all, e.Error(), showJSON(e.APIError()))
			}
		}
		return append(all, &nats.APIError{Code: 404, ErrorCode: nats.JSErrCodeStreamNotFound, Description: "gone"}, &nats.APIError{},
			&nats.ErrConsumerSequenceMismatch{StreamResumeSequence: 7, ConsumerSequence: 3, LastConsumerSequence: 5})
	})
}

// everyCall makes each call that takes options of a context.
func everyCall(js nats.JetStreamContext, opts ...nats.JSOpt) []any {
	return results(
		errOf(js.AccountInfo(opts...)),
		errOf(js.AddStream(&nats.StreamConfig{Name: "T"}, opts...)), errOf(js.UpdateStream(&nats.StreamConfig{Name: "T"}, opts...)),
		errOf(js.StreamInfo("S", opts...)), errOf(js.StreamNameBySubject("s.a", opts...)),
		errOf(js.GetMsg("S", 1, opts...)), errOf(js.GetLastMsg("S", "s.a", opts...)),
		js.DeleteMsg("S", 1, opts...), js.SecureDeleteMsg("S", 2, opts...),
		errOf(js.AddConsumer("S", &nats.ConsumerConfig{Durable: "C"}, opts...)), errOf(js.UpdateConsumer("S", &nats.ConsumerConfig{Durable: "C"}, opts...)),
		errOf(js.ConsumerInfo("S", "C", opts...)),
		len(gather(js.StreamNames(opts...))), len(gather(js.Streams(opts...))), len(gather(js.StreamsInfo(opts...))),
		len(gather(js.ConsumerNames("S", opts...))), len(gather(js.Consumers("S", opts...))), len(gather(js.ConsumersInfo("S", opts...))),
		js.DeleteConsumer("S", "C", opts...), js.DeleteStream("T", opts...),
	)
}

// everyOtherCall makes each of the rest that needs the API.
func everyOtherCall(js nats.JetStreamContext) []any {
	return results(
		errOf(js.Subscribe("s.a", ignore)), errOf(js.SubscribeSync("s.a", nats.BindStream("S"))), errOf(js.SubscribeSync("s.a", nats.Bind("S", "C"))),
		errOf(js.PullSubscribe("s.a", "C", nats.BindStream("S"))), errOf(js.PullSubscribe("s.a", "C", nats.Bind("S", "C"))),
		errOf(js.SubscribeSync("s.a", nats.OrderedConsumer(), nats.BindStream("S"))),
		js.PurgeStream("S"), js.DeleteKeyValue("B"), js.DeleteObjectStore("O"),
		len(gather(js.KeyValueStoreNames())), len(gather(js.KeyValueStores())), len(gather(js.ObjectStoreNames())), len(gather(js.ObjectStores())),
	)
}

func openBuckets(js nats.JetStreamContext) []any {
	return results(errOf(js.KeyValue("B")), errOf(js.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B"})),
		errOf(js.ObjectStore("O")), errOf(js.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: "O"})))
}

// silentAPI returns a context whose requests get no answer.
func (r *run) silentAPI(opts ...nats.JSOpt) nats.JetStreamContext {
	must(r.nc.Subscribe("silent.API.>", ignore))
	return must(r.nc.JetStream(append(opts, nats.APIPrefix("silent.API"))...))
}

func contexts() {
	try("context options", func(r *run) (all []any) {
		for _, opts := range [][]nats.JSOpt{
			{nats.PublishAsyncMaxPending(0)}, {nats.PublishAsyncTimeout(-1)}, {nats.APIPrefix("")}, {nats.Domain("")},
			{nats.MaxWait(time.Second), within(patience)}, {nats.Domain("d"), nats.APIPrefix("x.API.")}, {nats.APIPrefix("x.API"), nats.Domain("d")},
			{cancelled()},
		} {
			js, err := r.nc.JetStream(opts...)
			if err == nil {
				err = errOf(js.StreamInfo("S"))
			}
			all = append(all, err)
		}
		return all
	})
	try("context without a timeout", func(r *run) []any { return results(errOf(must(r.nc.JetStream(nats.MaxWait(0))).StreamInfo("S"))) })
	try("purge with a call's options", func(r *run) []any {
		return results(r.js.PurgeStream("S", cancelled()), r.js.PurgeStream("S", nats.Domain("d")), must(admin.StreamInfo("S")).State.Msgs)
	})
	try("every call", func(r *run) []any { return everyCall(r.js) })
	try("every call with a context", func(r *run) []any { return everyCall(r.js, within(patience)) })
	try("every call with an ended context", func(r *run) []any { return everyCall(r.js, cancelled()) })
	try("every call with two limits", func(r *run) []any { return everyCall(r.js, within(patience), nats.MaxWait(patience)) })
	try("every call with its own prefix", func(r *run) []any { return everyCall(r.js, nats.APIPrefix("x.API")) })
	try("every call without JetStream", func(r *run) []any { return everyCall(must(r.nc.JetStream(nats.Domain("d")))) })
	try("other calls without JetStream", func(r *run) []any { return everyOtherCall(must(r.nc.JetStream(nats.Domain("d")))) })
	try("every call unanswered", func(r *run) []any { return everyCall(r.silentAPI(), nats.MaxWait(short/5)) })
	try("other calls unanswered", func(r *run) []any { return everyOtherCall(r.silentAPI(nats.MaxWait(short / 5))) })
	try("buckets without JetStream", func(r *run) []any { return openBuckets(must(r.nc.JetStream(nats.Domain("d")))) })
	try("buckets unanswered", func(r *run) []any { return openBuckets(r.silentAPI(nats.MaxWait(short / 5))) })
	try("buckets after Close", func(r *run) []any {
		r.nc.Close()
		return append(openBuckets(r.js), errOf(r.js.PublishAsync("s.a", nil)))
	})
	try("every call after Close", func(r *run) []any {
		r.nc.Close()
		return results(errOf(r.nc.JetStream()), everyCall(r.js), everyOtherCall(r.js), errOf(r.js.Publish("s.a", nil)))
	})
	try("options of calls given to a context", func(r *run) []any {
		js := must(r.nc.JetStream(nats.DirectGet(), nats.StreamListFilter("none"), &nats.StreamPurgeRequest{Keep: 1}, &nats.StreamInfoRequest{SubjectsFilter: ">"}))
		return results(errOf(js.GetMsg("S", 1)), gather(js.StreamNames()), js.PurgeStream("S"), must(js.StreamInfo("S")).State)
	})
	try("client trace", func(r *run) (seen []any) {
		js := must(r.nc.JetStream(&nats.ClientTrace{
			RequestSent:      func(subject string, _ []byte) { seen = append(seen, "sent "+subject) },
			ResponseReceived: func(subject string, body []byte, _ nats.Header) { seen = append(seen, subject, len(body) > 0) },
		}))
		must(js.Publish("s.a", nil))
		must(js.StreamInfo("S"))
		check(must(js.SubscribeSync("s.a", nats.Durable("C"))).Unsubscribe())
		must(r.js.StreamInfo("S", nats.ClientTrace{RequestSent: func(string, []byte) { seen = append(seen, "of one call") }}))
		return seen
	})
	try("account info", func(r *run) []any {
		info := must(r.js.AccountInfo())
		return results(info.Streams, info.Limits, info.API.Level)
	})
}

func streams() {
	try("stream with every setting", func(r *run) []any {
		cfg := &nats.StreamConfig{
			Name: "T", Description: "d", Subjects: []string{"t.*"}, Retention: nats.InterestPolicy, MaxConsumers: 3, MaxMsgs: 4, MaxBytes: 5000,
			Discard: nats.DiscardNew, DiscardNewPerSubject: true, MaxAge: time.Hour, MaxMsgsPerSubject: 2, MaxMsgSize: 900, Replicas: 1,
			Duplicates: time.Minute, Placement: &nats.Placement{}, DenyDelete: true, AllowRollup: true, Compression: nats.S2Compression, FirstSeq: 7,
			SubjectTransform: &nats.SubjectTransformConfig{Source: "t.*", Destination: "u.{{wildcard(1)}}"}, RePublish: &nats.RePublish{Source: ">", Destination: "v.>", HeadersOnly: true},
			AllowDirect: true, ConsumerLimits: nats.StreamConsumerLimits{InactiveThreshold: time.Hour, MaxAckPending: 9}, Metadata: map[string]string{"k": "v"},
			AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Minute,
		}
		created := must(r.js.AddStream(cfg))
		cfg.MaxMsgs = 8
		return results(created, errOf(r.js.AddStream(cfg)), must(r.js.UpdateStream(cfg)).Config.MaxMsgs, cfg)
	})
	try("copies of streams", func(r *run) []any {
		source := &nats.StreamSource{Name: "X", Domain: "d", OptStartSeq: 2}
		return results(
			must(r.js.AddStream(&nats.StreamConfig{Name: "M", Mirror: source})).Config, source,
			must(r.js.AddStream(&nats.StreamConfig{Name: "N", Sources: []*nats.StreamSource{source}})).Config,
			// A stream of its own, since nats.go sometimes refuses sources of which only one has a transform.
			must(r.js.AddStream(&nats.StreamConfig{Name: "O", Sources: []*nats.StreamSource{{Name: "S", SubjectTransforms: []nats.SubjectTransformConfig{{Source: "s.a", Destination: "n"}}}}})).Config,
			errOf(r.js.AddStream(&nats.StreamConfig{Name: "P", Mirror: &nats.StreamSource{Name: "X", Domain: "d", External: &nats.ExternalStream{APIPrefix: "e"}}})),
		)
	})
	for _, name := range []string{"", "a.b", "a b", "MISSING"} {
		try("stream named "+name, func(r *run) []any {
			return results(
				errOf(r.js.UpdateStream(&nats.StreamConfig{Name: name})), errOf(r.js.StreamInfo(name)), r.js.DeleteStream(name), r.js.PurgeStream(name),
				errOf(r.js.GetMsg(name, 1)), errOf(r.js.GetLastMsg(name, "a")), r.js.DeleteMsg(name, 1), r.js.SecureDeleteMsg(name, 1),
				errOf(r.js.AddConsumer(name, &nats.ConsumerConfig{Durable: "C"})), errOf(r.js.AddConsumer(name, nil)), errOf(r.js.UpdateConsumer(name, &nats.ConsumerConfig{Durable: "C"})),
				errOf(r.js.ConsumerInfo(name, "C")), r.js.DeleteConsumer(name, "C"), gather(r.js.ConsumerNames(name)), gather(r.js.Consumers(name)),
				errOf(r.js.AddStream(&nats.StreamConfig{Name: name})),
			)
		})
	}
	try("refused streams", func(r *run) []any {
		return results(errOf(r.js.AddStream(nil)), errOf(r.js.UpdateStream(nil)), errOf(r.js.AddStream(&nats.StreamConfig{Name: "T", Subjects: []string{"s.a"}})),
			errOf(r.js.UpdateStream(&nats.StreamConfig{Name: "S", Storage: nats.FileStorage})))
	})
	try("stream info", func(r *run) []any {
		check(r.js.DeleteMsg("S", 2))
		return results(must(r.js.StreamInfo("S")), must(r.js.StreamInfo("S", &nats.StreamInfoRequest{DeletedDetails: true, SubjectsFilter: "s.*"})).State)
	})
	try("purges", func(r *run) (all []any) {
		for _, request := range []*nats.StreamPurgeRequest{{Keep: 1, Sequence: 2}, {Subject: "s.b"}, {Sequence: 2}, {Keep: 1}, {}} {
			all = append(all, r.js.PurgeStream("S", request), must(admin.StreamInfo("S")).State.Msgs)
		}
		return all
	})
	try("stream lists", func(r *run) []any {
		must(admin.AddStream(&nats.StreamConfig{Name: "T"}))
		return results(gather(r.js.StreamNames()), gather(r.js.StreamNames(nats.StreamListFilter("s.a"))), gather(r.js.Streams(nats.StreamListFilter("T")))[0].Config.Name,
			results(r.js.StreamNameBySubject("s.x")), results(r.js.StreamNameBySubject("none")), results(r.js.StreamNameBySubject(">")), results(r.js.StreamNameBySubject("")))
	})
	for name, opts := range sorted(map[string][]nats.JSOpt{"leader": nil, "direct": {nats.DirectGet()}, "next": {nats.DirectGetNext("s.b")}}) {
		try("stored messages: "+name, func(r *run) []any {
			must(admin.Publish("s.h", []byte("4"), nats.MsgId("id")))
			return results(results(r.js.GetMsg("S", 1, opts...)), results(r.js.GetMsg("S", 4, opts...)), results(r.js.GetMsg("S", 9, opts...)),
				results(r.js.GetLastMsg("S", "s.a", opts...)), results(r.js.GetLastMsg("S", "s.x", opts...)), results(r.js.GetLastMsg("S", "s.*", opts...)))
		})
	}
	try("message 0", func(r *run) []any {
		return results(errOf(r.js.GetMsg("S", 0)), errOf(r.js.GetMsg("S", 0, nats.DirectGet())).Error())
	})
	try("deleted messages", func(r *run) []any {
		return results(r.js.DeleteMsg("S", 1), r.js.DeleteMsg("S", 1), r.js.SecureDeleteMsg("S", 2), r.js.SecureDeleteMsg("S", 9), must(admin.StreamInfo("S")).State.Msgs)
	})
}

func sorted[V any](m map[string]V) func(func(string, V) bool) {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			yield(key, m[key])
		}
	}
}

var longAgo = time.Date(1999, 1, 2, 3, 4, 5, 0, time.UTC)

// consumerSettings has a configuration for each setting, beside what that needs.
var consumerSettings = map[string]nats.ConsumerConfig{
	"nothing": {}, "description": {Description: "d"}, "deliver policy": {DeliverPolicy: nats.DeliverNewPolicy},
	"start sequence": {DeliverPolicy: nats.DeliverByStartSequencePolicy, OptStartSeq: 2}, "start time": {DeliverPolicy: nats.DeliverByStartTimePolicy, OptStartTime: &longAgo},
	"ack policy": {AckPolicy: nats.AckAllPolicy}, "ack wait": {AckPolicy: nats.AckExplicitPolicy, AckWait: time.Hour}, "max deliver": {MaxDeliver: 4},
	"backoff": {AckPolicy: nats.AckExplicitPolicy, BackOff: []time.Duration{time.Hour}}, "filter": {FilterSubject: "s.a"}, "filters": {FilterSubjects: []string{"s.a", "s.b"}},
	"replay": {ReplayPolicy: nats.ReplayOriginalPolicy}, "sample": {SampleFrequency: "10%"}, "max waiting": {MaxWaiting: 3},
	"max ack pending": {AckPolicy: nats.AckExplicitPolicy, MaxAckPending: 5}, "headers only": {HeadersOnly: true},
	"max batch": {MaxRequestBatch: 2}, "max expires": {MaxRequestExpires: time.Hour}, "max bytes": {MaxRequestMaxBytes: 9000},
	"inactive": {InactiveThreshold: time.Hour}, "replicas": {Replicas: 1}, "memory": {MemoryStorage: true}, "metadata": {Metadata: map[string]string{"k": "v"}},
	"deliver subject": {DeliverSubject: "to"}, "deliver group": {DeliverSubject: "to", DeliverGroup: "g"}, "rate": {DeliverSubject: "to", RateLimit: 90000},
	"heartbeat": {DeliverSubject: "to", Heartbeat: time.Hour}, "flow control": {DeliverSubject: "to", Heartbeat: time.Hour, FlowControl: true},
}

func consumers() {
	for name, cfg := range sorted(consumerSettings) {
		try("consumer with "+name, func(r *run) []any {
			with, without := cfg, nats.ConsumerConfig{Durable: "WITHOUT", AckPolicy: nats.AckExplicitPolicy, DeliverSubject: cfg.DeliverSubject}
			with.Durable, cfg.Durable = "WITH", "WITHOUT"
			created, again := must(r.js.AddConsumer("S", &with)), errOf(r.js.AddConsumer("S", &with))
			less := errOf(r.js.AddConsumer("S", &nats.ConsumerConfig{Durable: "WITH"}))
			must(admin.AddConsumer("S", &without))
			if cfg.AckPolicy == nats.AckNonePolicy {
				cfg.AckPolicy = nats.AckExplicitPolicy
			}
			info, more := r.js.AddConsumer("S", &cfg)
			return results(created.Config, again, less, more, info != nil, must(admin.ConsumerInfo("S", "WITHOUT")).Config)
		})
	}
	for mode, opts := range sorted(map[string][]nats.JSOpt{"": nil, "legacy ": {nats.UseLegacyDurableConsumers()}}) { //nolint:gocritic // it begins a name
		for name, cfg := range sorted(map[string]nats.ConsumerConfig{
			"no name": {}, "no name and a filter": {FilterSubject: "s.a"}, "name": {Name: "C"}, "name and filter": {Name: "C", FilterSubject: "s.*"},
			"durable": {Durable: "C"}, "durable and filter": {Durable: "C", FilterSubject: "s.a"}, "filter of all": {Durable: "C", FilterSubject: ">"},
			"two names": {Durable: "C", Name: "D"}, "dot": {Durable: "a.b"}, "space": {Name: "a b"}, "bad filter": {Durable: "C", FilterSubject: "s a"}, "filter with a last dot": {Durable: "C", FilterSubject: "s."},
			"both filters": {Durable: "C", FilterSubject: "s.a", FilterSubjects: []string{"s.b"}}, "overlap": {Durable: "C", FilterSubjects: []string{"s.*", "s.b"}},
			"empty filter": {Durable: "C", FilterSubjects: []string{"", "s.b"}},
		}) {
			try(mode+"consumer of "+name, func(r *run) []any {
				js := must(r.nc.JetStream(opts...))
				return results(results(js.AddConsumer("S", &cfg)), errOf(js.UpdateConsumer("S", &cfg)), errOf(r.js.UpdateConsumer("S", &cfg, opts...)))
			})
		}
	}
	try("consumer that keeps another filter", func(r *run) []any {
		must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", FilterSubject: "s.a"}))
		return results(errOf(r.js.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", FilterSubject: "s.b"})), r.nc.LastError())
	})
	try("list of a missing stream", func(r *run) []any { return results(gather(r.js.ConsumerNames("T")), r.nc.LastError()) })
	try("consumer lifecycle", func(r *run) []any {
		return results(
			results(r.js.AddConsumer("S", nil)), errOf(r.js.UpdateConsumer("S", nil)),
			must(r.js.UpdateConsumer("S", &nats.ConsumerConfig{Durable: "C"})).Name, must(r.js.UpdateConsumer("S", &nats.ConsumerConfig{Durable: "C", MaxDeliver: 2})).Config,
			errOf(r.js.UpdateConsumer("S", &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckAllPolicy})), results(r.js.ConsumerInfo("S", "C")),
			len(gather(r.js.Consumers("S"))), slices.Contains(gather(r.js.ConsumerNames("S")), "C"),
			r.js.DeleteConsumer("S", "C"), r.js.DeleteConsumer("S", "C"), errOf(r.js.ConsumerInfo("S", "C")),
			r.js.DeleteConsumer("S", ""), r.js.DeleteConsumer("S", "a.b"), errOf(r.js.ConsumerInfo("S", "")), errOf(r.js.ConsumerInfo("S", "a b")),
		)
	})
}
