package ordered

import "time"

// Policy says where a consumer starts.
type Policy uint8

// The start policies.
const (
	FromFirst Policy = iota
	FromNew
	FromLast
	FromLastPerSubject
	FromSequence
	FromTime
)

// Position is where a consumer starts.
type Position struct {
	Policy   Policy
	Sequence uint64    // for FromSequence
	Time     time.Time // for FromTime
}

// isRelative reports whether p depends on what the stream holds at the time.
func (p Position) isRelative() bool {
	return p.Policy == FromLast || p.Policy == FromLastPerSubject || p.Policy == FromTime
}

// StartTime returns the start time of a consumer at p, or nil if it has none.
func (p Position) StartTime() *time.Time {
	if p.Policy != FromTime {
		return nil
	}
	return &p.Time
}

// Filters spells subjects for a consumer at p. A single one stands alone, so that
// it can go into the API subject, where permissions can see it.
func (p Position) Filters(subjects []string) (single string, several []string) {
	switch {
	case len(subjects) > 1:
		return "", subjects
	case len(subjects) == 1:
		return subjects[0], nil
	case p.Policy == FromLastPerSubject:
		return ">", nil // the policy demands a filter
	}
	return "", nil
}
