package work

import (
	"time"

	"github.com/hawser/hawser/internal/handler"
)

func (w *Worker[M]) pauseAfter(attempts uint64) time.Duration {
	return w.cfg.Backoff[min(attempts, uint64(len(w.cfg.Backoff)))-1]
}

// mayPass reports whether another attempt could do better.
func mayPass(err error) bool { return !handler.IsPermanent(err) && !handler.IsUndecodable(err) }

// isOwedAttempts reports whether a job that has used up its deliveries has yet to fail so often on this worker.
// The server also counts those that were fetched ahead, and then handed back or lost in a crash. With MaxDeliver
// none is fetched ahead, and the server's count is the limit.
func (w *Worker[M]) isOwedAttempts(j *job, err error) bool {
	return mayPass(err) && w.maxDeliver() <= 0 && w.failuresOf(j) < w.lastAttempt()
}

// failuresOf counts the failures of j that this worker has seen, with that of the present call.
func (w *Worker[M]) failuresOf(j *job) uint64 {
	w.mu.Lock()
	earlier, _ := w.failures.get(j.id)
	w.mu.Unlock()
	return earlier + j.calls()
}

// noteFailures remembers them for the job's next delivery.
func (w *Worker[M]) noteFailures(j *job) {
	if !w.hasLetters() {
		return
	}
	count := w.failuresOf(j)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures.put(j.id, count)
}
