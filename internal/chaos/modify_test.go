package chaos_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// modifyLoad has several writers add one to a key.
type modifyLoad struct {
	*round
	layout

	added, unknown testkit.Log[porcupine.Operation] // the output is the sum
}

var additionModel = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, _, output any) (bool, any) { return output == state.(int)+1, output },
}

func (m *modifyLoad) bucket() string  { return "modify_" + m.name }
func (m *modifyLoad) stream() string  { return "KV_" + m.bucket() }
func (m *modifyLoad) kinds() []string { return []string{"Modify"} }

// declare keeps one revision, so that the history explains few lost acks.
func (m *modifyLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: m.bucket(), Replicas: m.replicas, Storage: m.storage})
	return err
}

func (m *modifyLoad) start() {
	handles := openAll(m.round, m.bucket(), func(js jetstream.JetStream, name string) (jetstream.KeyValue, error) {
		return js.KeyValue(context.Background(), name)
	})
	for _, js := range m.clients {
		m.repeat(&m.writers, 100*time.Millisecond, func(rng *rand.Rand) { m.add(rng, handles[js][0]) })
	}
}

func (m *modifyLoad) add(rng *rand.Rand, kv jetstream.KeyValue) {
	began, proposed := m.now(), 0
	sum, err := jetstream.Modify(context.Background(), kv, "sum", func(n int, _ bool) (int, error) {
		time.Sleep(upTo(rng, 10*time.Millisecond)) // for another to come in between
		proposed = n + 1
		return proposed, nil
	})
	switch {
	case m.count(call{m.stream(), "Modify"}, began, err):
		m.added.Add(porcupine.Operation{Output: sum, Call: int64(began), Return: int64(m.now())})
	case errors.Is(err, jetstream.ErrModifyOutcomeUnknown):
		m.unknown.Add(porcupine.Operation{Output: proposed, Call: int64(began), Return: int64(never)})
	}
}

// check finds an addition that was made twice, or in spite of an error, as a sum that no call explains.
func (m *modifyLoad) check() {
	var total int
	m.must(retry(func(ctx context.Context) error {
		kv, err := m.admin.KeyValue(ctx, m.bucket())
		if err != nil {
			return err
		}
		entries, err := kv.History(ctx, "sum")
		if err == nil {
			total, err = strconv.Atoi(string(entries[len(entries)-1].Value()))
		}
		return err
	}))
	operations, unknown := m.added.All(), m.unknown.All()
	for sum := 1; sum <= total; sum++ {
		gives := func(op porcupine.Operation) bool { return op.Output == sum }
		if slices.ContainsFunc(operations, gives) {
			continue
		}
		i := slices.IndexFunc(unknown, gives)
		if i < 0 {
			m.violate(m.now(), "%s: no call accounts for the sum %d", m.stream(), sum)
			return
		}
		operations = append(operations, unknown[i])
	}
	result := porcupine.CheckOperationsTimeout(additionModel, operations, testkit.Patience)
	if result != porcupine.Ok || len(operations) != total {
		m.violate(m.now(), "%s: Porcupine says %s of %d additions, and the sum is %d", m.stream(), result, len(operations), total)
	}
	m.t.Logf("%s: %d additions, and %d of unknown outcome", m.stream(), len(m.added.All()), len(unknown))
}
