package work

// recentGeneration is how many jobs a recentJobs remembers at least, and half of the most.
const recentGeneration = 2048

// recentJobs has a value for each of the latest jobs. The zero value is empty.
type recentJobs[V any] struct{ newer, older map[jobID]V }

func (r *recentJobs[V]) put(id jobID, value V) {
	if r.newer == nil || len(r.newer) == recentGeneration {
		r.newer, r.older = make(map[jobID]V), r.newer
	}
	r.newer[id] = value
}

func (r *recentJobs[V]) get(id jobID) (V, bool) {
	if value, ok := r.newer[id]; ok {
		return value, true
	}
	value, ok := r.older[id]
	return value, ok
}
