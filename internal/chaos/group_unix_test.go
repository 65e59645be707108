//go:build unix

package chaos_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/jetstream"
)

var groupFaults = flag.Int("group-faults", 6, "faults to inject into the processes of a group; raise it for a soak")

const (
	groupKeys, groupPartitions = 16, 4
	groupTTL                   = 2 * time.Second
	// memberEnv has the servers and the journal of a member's process.
	memberEnv = "HAWSER_TEST_MEMBER"
)

func groupConfig() jetstream.GroupConfig {
	cfg := jetstream.GroupConfig{Stream: "JOBS", Name: "G", Bucket: "L", TTL: groupTTL}
	for part := range groupPartitions {
		cfg.Partitions = append(cfg.Partitions, fmt.Sprintf("jobs.%d.*", part))
	}
	return cfg
}

// The members append each call to one file, which so has them in the order in which they happened.
func TestGroupOfProcesses(t *testing.T) {
	if urls, journal, isMember := strings.Cut(os.Getenv(memberEnv), " "); isMember {
		runMember(t, urls, journal)
		return
	}
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	js, err := jetstream.New(testkit.Connect(t, cluster.URL()).Conn, jetstream.WithAutoMsgID())
	require.NoError(t, err)
	require.NoError(t, retry(func(ctx context.Context) error {
		_, streamErr := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: groupConfig().Partitions, Replicas: 3})
		_, bucketErr := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "L", Replicas: 3})
		return errors.Join(streamErr, bucketErr)
	}))
	journal := filepath.Join(t.TempDir(), "journal")
	require.NoError(t, os.WriteFile(journal, nil, 0o600))
	members := make([]*memberProcess, 3)
	for i := range members {
		members[i] = &memberProcess{t: t, env: memberEnv + "=" + cluster.URL() + " " + journal}
		members[i].start()
		defer members[i].end(syscall.SIGKILL)
	}

	var published [groupKeys]int
	publishing := group{stopped: make(chan struct{})}
	for key := range published {
		publishing.Go(func() {
			for ; !wait.IsClosed(publishing.stopped); time.Sleep(rand.N(100 * time.Millisecond)) {
				ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
				_, err := js.Publish(ctx, fmt.Sprintf("jobs.%d.%d", key%groupPartitions, key), []byte(strconv.Itoa(published[key]+1)))
				cancel()
				if err != nil {
					t.Error(err)
					return
				}
				published[key]++
			}
		})
	}
	injectIntoGroup(t, js, members, journal)
	publishing.stop()

	var state journalState
	testkit.Eventually(t, "every job is done", func() bool {
		state = readJournal(t, journal)
		return state.last == published || len(state.wrong) > 0
	})
	t.Logf("%d faults, %d calls, %d owners, %d repeats by a new owner, %d late calls of an old one",
		*groupFaults, state.calls, len(state.fences), state.repeats, state.late)
	require.Empty(t, state.wrong[:min(len(state.wrong), 10)], "%d calls are out of order", len(state.wrong))
}

// injectIntoGroup lets some calls succeed after each fault. Kills and freezes also overlap.
func injectIntoGroup(t *testing.T, js jetstream.JetStream, members []*memberProcess, journal string) {
	rng := rand.New(rand.NewPCG(*firstSeed, 2))
	var thawing sync.WaitGroup
	defer thawing.Wait()
	for fault := range *groupFaults {
		before := readJournal(t, journal).calls
		testkit.Eventually(t, "the group works", func() bool { return readJournal(t, journal).calls > before+100 })
		m := pick(rng, members...)
		switch fault % 3 {
		case 0:
			m.end(syscall.SIGKILL)
			m.start()
		case 1:
			frozen, pause := m.cmd.Process, upTo(rng, 2*groupTTL)
			require.NoError(t, frozen.Signal(syscall.SIGSTOP))
			thawing.Go(func() {
				time.Sleep(pause)
				_ = frozen.Signal(syscall.SIGCONT) // it may have been killed since
			})
		case 2:
			m.end(syscall.SIGTERM)
			m.start()
			subject := fmt.Sprint("$JS.API.CONSUMER.LEADER.STEPDOWN.JOBS.G-", rng.IntN(groupPartitions))
			require.NoError(t, js.Conn().PublishRequest(subject, js.Conn().NewInbox(), nil))
		}
	}
}

type memberProcess struct {
	t   *testing.T
	env string
	cmd *exec.Cmd
}

func (m *memberProcess) start() {
	m.cmd = exec.Command(os.Args[0], "-test.run=^TestGroupOfProcesses$")
	m.cmd.Env, m.cmd.Stderr = append(os.Environ(), m.env), m.t.Output()
	m.cmd.Stdout = m.cmd.Stderr
	_, err := m.cmd.StdinPipe() // whose end tells it that the test has died
	require.NoError(m.t, errors.Join(err, m.cmd.Start()))
}

func (m *memberProcess) end(signal syscall.Signal) {
	require.NoError(m.t, m.cmd.Process.Signal(signal))
	_ = m.cmd.Process.Signal(syscall.SIGCONT) // it may have ended already
	_ = m.cmd.Wait()                          // which gives the signal, or the code below
	require.LessOrEqual(m.t, m.cmd.ProcessState.ExitCode(), 0, "a member has failed")
}

func runMember(t *testing.T, urls, path string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}()
	journal, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	nc := testkit.Connect(t, urls)
	js, err := jetstream.New(nc.Conn)
	require.NoError(t, err)
	var running sync.Map
	handle := func(ctx context.Context, m *hawser.Msg) error {
		if _, twice := running.LoadOrStore(m.Subject, true); twice {
			panic("two calls for " + m.Subject + " at once")
		}
		defer running.Delete(m.Subject)
		time.Sleep(rand.N(40 * time.Millisecond))
		if rand.N(20) == 0 {
			return errFirstTry
		}
		fence, _ := jetstream.FenceOf(ctx)
		_, err := fmt.Fprintln(journal, m.Subject[strings.LastIndex(m.Subject, ".")+1:], string(m.Data), fence)
		return err
	}
	var member *jetstream.Worker
	require.NoError(t, retry(func(ctx context.Context) (err error) {
		member, err = jetstream.JoinGroup(ctx, js, groupConfig(), handle, jetstream.WorkWith(hawser.Concurrency(8)), jetstream.WorkBackoff(50*time.Millisecond))
		return err
	}))
	select {
	case <-member.Done():
		t.Fatal(member.Err())
	case <-ctx.Done():
	}
	require.NotErrorIs(t, nc.Shutdown(testkit.Context(t)), hawser.ErrDrainTimeout)
	os.Exit(0) //nolint:gocritic // the goroutine that reads standard input would count as a leak
}

type journalState struct {
	last                 [groupKeys]int
	fences               map[uint64]bool
	calls, repeats, late int
	wrong                []string
}

// readJournal allows a new owner to repeat a key's latest job, and an old one to finish the call in which it was frozen.
func readJournal(t *testing.T, path string) journalState {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	s := journalState{fences: map[uint64]bool{}}
	var highest [groupKeys]uint64
	finishedLate := map[[2]uint64]bool{}
	for line := range strings.Lines(string(text)) {
		var key, number int
		var fence uint64
		if _, err := fmt.Sscanf(line, "%d %d %d\n", &key, &number, &fence); err != nil || !strings.HasSuffix(line, "\n") {
			break // it is being written
		}
		s.calls++
		s.fences[fence] = true
		switch old := [2]uint64{uint64(key), fence}; {
		case number == s.last[key]+1:
			s.last[key] = number
		case number == s.last[key] && fence > highest[key]:
			s.repeats++
		case number <= s.last[key] && fence < highest[key] && !finishedLate[old]:
			finishedLate[old] = true
			s.late++
		default:
			s.wrong = append(s.wrong, fmt.Sprintf("key %d: job %d after %d, with fence %d after %d", key, number, s.last[key], fence, highest[key]))
			s.last[key] = max(s.last[key], number)
		}
		highest[key] = max(highest[key], fence)
	}
	return s
}
