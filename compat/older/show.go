package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	nats "github.com/hawser/hawser"
)

// show spells a result so that it is the same in every run.
func show(v any) string {
	switch v := v.(type) {
	case nil:
		return "ok"
	case error:
		return showError(v)
	case string:
		return v
	case *nats.Msg:
		if v == nil {
			return "no message"
		}
		return fmt.Sprintf("%s %v %s", v.Subject, v.Header, v.Data)
	case []*nats.Msg:
		return showAll(v)
	case nats.KeyValueEntry:
		return fmt.Sprintln(v.Bucket(), v.Key(), string(v.Value()), v.Revision(), v.Delta(), v.Operation(), v.Created().IsZero())
	case []nats.KeyValueEntry:
		return showAll(v)
	case []any:
		return showAll(v)
	}
	return showJSON(v)
}

func showAll[T any](values []T) string {
	shown := []string{}
	for _, v := range values {
		shown = append(shown, show(v))
	}
	return fmt.Sprintf("%v", shown)
}

// showJSON leaves out zero values, which keeps a failure readable.
func showJSON(v any) string {
	var tree any
	check(json.Unmarshal(must(json.Marshal(v)), &tree))
	return string(must(json.Marshal(prune(tree))))
}

func prune(tree any) any {
	switch node := tree.(type) {
	case []any:
		for _, child := range node {
			prune(child)
		}
	case map[string]any:
		for key, child := range node {
			if text := fmt.Sprint(prune(child)); slices.Contains([]string{"<nil>", "0", "false", "", "map[]"}, text) || key == "active" || key[0] == '_' {
				delete(node, key)
			}
		}
	}
	return tree
}

// showError says what a program can find out with ==, errors.Is, errors.As and the text.
func showError(err error) string {
	if slices.Contains(sentinels, err) {
		return "== " + err.Error()
	}
	shown := fmt.Sprintf("%q", err)
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			shown += " is " + sentinel.Error()
		}
	}
	if refusal, ok := errors.AsType[*nats.APIError](err); ok {
		shown += fmt.Sprint(" code ", refusal.Code, refusal.ErrorCode, error(refusal) == err)
	}
	return shown
}

var varying = regexp.MustCompile(`_INBOX\.[\w.-]+|20\d\d-\d\d-\d\d[T ][\d:.]+Z?|\b[A-Za-z0-9]{22}\b|\bN[A-Z0-9]{55}\b|\b\d{19}\b`)

// generated matches a name of eight characters that a client or the server has made up.
var generated = regexp.MustCompile(`(CONSUMER\.[A-Z.]+\.(?:S|T|KV_B|OBJ_O)\.|ACK\.S\.|"name":"|"Consumer":")[A-Za-z0-9]{8}\b`)

// steady hides the names and times that differ between runs.
func steady(text string) string {
	return generated.ReplaceAllString(varying.ReplaceAllString(text, "~"), "${1}~")
}

var sentinels = []error{
	nats.ErrAsyncPublishTimeout, nats.ErrBadBucket, nats.ErrBadHeaderMsg, nats.ErrBadObjectMeta, nats.ErrBadQueueName,
	nats.ErrBadRequest, nats.ErrBadSubject, nats.ErrBadSubscription, nats.ErrBucketMalformed, nats.ErrBucketNotFound,
	nats.ErrBucketRequired, nats.ErrCantAckIfConsumerAckNone, nats.ErrCantGetBucket, nats.ErrConnectionClosed,
	nats.ErrConnectionDraining, nats.ErrConsumerConfigRequired, nats.ErrConsumerCreationResponseEmpty, nats.ErrConsumerDeleted,
	nats.ErrConsumerInfoOnOrderedReset, nats.ErrConsumerLeadershipChanged, nats.ErrConsumerMultipleFilterSubjectsNotSupported,
	nats.ErrConsumerNameAlreadyInUse, nats.ErrConsumerNameRequired, nats.ErrConsumerNotActive, nats.ErrConsumerNotFound,
	nats.ErrContextAndTimeout, nats.ErrDigestMismatch, nats.ErrDisconnected, nats.ErrDuplicateFilterSubjects, nats.ErrEmptyFilter,
	nats.ErrFetchDisconnected, nats.ErrHistoryToLarge, nats.ErrInvalidArg, nats.ErrInvalidBucketName, nats.ErrInvalidConsumerName,
	nats.ErrInvalidContext, nats.ErrInvalidDigestFormat, nats.ErrInvalidDurableName, nats.ErrInvalidFilterSubject,
	nats.ErrInvalidJSAck, nats.ErrInvalidKey, nats.ErrInvalidMsg, nats.ErrInvalidStoreName, nats.ErrInvalidStreamName,
	nats.ErrJetStreamNotEnabled, nats.ErrJetStreamNotEnabledForAccount, nats.ErrJetStreamPublisherClosed, nats.ErrKeyDeleted,
	nats.ErrKeyExists, nats.ErrKeyNotFound, nats.ErrKeyRevisionMismatch, nats.ErrKeyValueConfigRequired, nats.ErrKeyWatcherTimeout,
	nats.ErrLinkNotAllowed, nats.ErrMaxMessages, nats.ErrMaxPayload, nats.ErrMsgAlreadyAckd, nats.ErrMsgNoReply, nats.ErrMsgNotBound,
	nats.ErrMsgNotFound, nats.ErrNameRequired, nats.ErrNeeds262, nats.ErrNoDeadlineContext, nats.ErrNoHeartbeat, nats.ErrNoKeysFound,
	nats.ErrNoLinkToDeleted, nats.ErrNoLinkToLink, nats.ErrNoMatchingStream, nats.ErrNoObjectsFound, nats.ErrNoResponders,
	nats.ErrNoStreamResponse, nats.ErrNotJSMessage, nats.ErrObjectAlreadyExists, nats.ErrObjectConfigRequired, nats.ErrObjectNotFound,
	nats.ErrObjectRequired, nats.ErrOverlappingFilterSubjects, nats.ErrPullSubscribeRequired, nats.ErrPullSubscribeToPushConsumer,
	nats.ErrSlowConsumer, nats.ErrStreamConfigRequired, nats.ErrStreamNameAlreadyInUse, nats.ErrStreamNameRequired,
	nats.ErrStreamNotFound, nats.ErrStreamSourceMultipleSubjectTransformsNotSupported, nats.ErrStreamSourceNotSupported,
	nats.ErrStreamSourceSubjectTransformNotSupported, nats.ErrStreamSubjectTransformNotSupported, nats.ErrSubjectMismatch,
	nats.ErrSubscriptionClosed, nats.ErrSyncSubRequired, nats.ErrTimeout, nats.ErrTooManyStalledMsgs, nats.ErrTypeSubscription,
	nats.ErrUpdateMetaDeleted, context.Canceled, context.DeadlineExceeded,
}
