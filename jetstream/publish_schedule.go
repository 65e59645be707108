package jetstream

import "time"

// Ready-made expressions for [WithScheduleCron].
const (
	ScheduleYearly  = "@yearly"
	ScheduleMonthly = "@monthly"
	ScheduleWeekly  = "@weekly"
	ScheduleDaily   = "@daily"
	ScheduleHourly  = "@hourly"
)

// WithScheduleAt makes the message a schedule that fires once, at t rounded
// down to the second. When a schedule fires, the stream stores a copy of it
// under the subject of [WithScheduleTarget].
//
// Schedules need AllowMsgSchedules on the stream, and server 2.12. Intervals,
// cron lines, time zones, sources and rollups need 2.14.
func WithScheduleAt(t time.Time) PublishOpt {
	return newIn(release2_12, "WithScheduleAt", withHeader(ScheduleHeader, "@at "+t.UTC().Format(time.RFC3339)))
}

// WithScheduleEvery is like [WithScheduleAt], but fires every d, which is a
// second or more. The server counts each d from the nearest whole second, so 1.4s
// fires once a second.
func WithScheduleEvery(d time.Duration) PublishOpt {
	if d < time.Second {
		return refuse("schedule interval must be at least 1s")
	}
	return newIn(release2_14, "WithScheduleEvery", withHeader(ScheduleHeader, "@every "+d.String()))
}

// WithScheduleCron is like [WithScheduleAt], but fires whenever expr matches.
// That is a cron line with a leading field for seconds, or a constant such as
// [ScheduleDaily].
func WithScheduleCron(expr string) PublishOpt {
	return newIn(release2_14, "WithScheduleCron", withScheduleHeader(ScheduleHeader, expr, "cron expression"))
}

// WithScheduleTimeZone names the IANA zone, such as "Europe/Oslo", in which
// [WithScheduleCron] is read. Other schedules cannot have one.
func WithScheduleTimeZone(zone string) PublishOpt {
	return newIn(release2_14, "WithScheduleTimeZone", withScheduleHeader(ScheduleTimeZoneHeader, zone, "schedule time zone"))
}

// WithScheduleTarget names the subject, in the same stream, of the messages
// that a schedule makes. Every schedule needs one.
func WithScheduleTarget(subject string) PublishOpt {
	return newIn(release2_12, "WithScheduleTarget", withScheduleHeader(ScheduleTargetHeader, subject, "schedule target subject"))
}

// WithScheduleSource makes a schedule copy whatever is then the latest message
// on subject, instead of itself.
func WithScheduleSource(subject string) PublishOpt {
	return newIn(release2_14, "WithScheduleSource", withScheduleHeader(ScheduleSourceHeader, subject, "schedule source subject"))
}

// WithScheduleTTL is [WithMsgTTL] for the messages that a schedule makes.
func WithScheduleTTL(d time.Duration) PublishOpt {
	if d <= 0 {
		return refuse("schedule TTL must be greater than 0")
	}
	return newIn(release2_12, "WithScheduleTTL", withHeader(ScheduleTTLHeader, wholeSeconds(d).String()))
}

// WithScheduleTTLNever exempts the messages that a schedule makes from the
// stream's MaxAge. The stream needs AllowMsgTTL.
func WithScheduleTTLNever() PublishOpt {
	return newIn(release2_12, "WithScheduleTTLNever", withHeader(ScheduleTTLHeader, "never"))
}

// WithScheduleRollup lets each message that a schedule makes replace the
// earlier ones on its subject.
func WithScheduleRollup() PublishOpt {
	return newIn(release2_14, "WithScheduleRollup", withHeader(ScheduleRollupHeader, MsgRollupSubject))
}

// withScheduleHeader sets a header whose value, called what, must not be empty.
func withScheduleHeader(key, value, what string) PublishOpt {
	if value == "" {
		return refuse(what + " cannot be empty")
	}
	return withHeader(key, value)
}
