package rules

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// ChaseWindow is how long a member that catches up is measured before anything is decided about it.
const ChaseWindow = 2 * time.Second

// Chase is how a member that is behind fares against the producers.
type Chase struct {
	Member catalog.MemberID
	// Arriving means that it is new or has been away, and has not merely turned out too slow.
	Arriving bool
	// Left is the bytes that it lacks.
	Left int64
	// Live means that it is on the live stream of every active recording, and in good time.
	Live bool
	// Intake is the bytes a second that it stores, and Growth those that the leader does.
	Intake, Growth float64
	// Clearing is the bytes a second by which the leader's uncommitted messages shrink, if they do.
	Clearing float64
	// Span is the time over which those were measured. It is 0 if they have not been yet.
	Span time.Duration

	readings []reading // oldest first
}

// reading is the bytes that the member and the leader had written at one moment, and those not yet committed.
type reading struct {
	at                          time.Time
	member, leader, uncommitted int64
}

func (c Chase) gain() float64 { return c.Intake - c.Growth }

// Observe returns the chase with the member's and the leader's reports of one moment taken into account.
func (c Chase) Observe(now time.Time, member, leader api.PlaneReport) Chase {
	newest := reading{at: now, member: member.Written, leader: leader.Written, uncommitted: leader.Uncommitted}
	readings := slices.Clone(c.readings)
	// A member that has restarted counts afresh, and readings from before a long gap say nothing of now.
	if c.Stale(now) || newest.member < readings[len(readings)-1].member {
		readings = nil
	}
	readings = append(readings, newest)
	for len(readings) > 2 && now.Sub(readings[1].at) >= ChaseWindow {
		readings = readings[1:]
	}

	oldest := readings[0]
	next := Chase{
		Member:   c.Member,
		Arriving: c.Arriving,
		Left:     max(leader.Bytes-member.Bytes, 0),
		Live:     followsAllThatGrows(member, leader),
		Span:     now.Sub(oldest.at),
		readings: readings,
	}
	if next.Span > 0 {
		next.Intake = float64(newest.member-oldest.member) / next.Span.Seconds()
		next.Growth = float64(newest.leader-oldest.leader) / next.Span.Seconds()
		next.Clearing = float64(max(oldest.uncommitted-newest.uncommitted, 0)) / next.Span.Seconds()
	}
	return next
}

// Stale reports whether the member has given no report for a whole window.
func (c Chase) Stale(now time.Time) bool {
	return len(c.readings) == 0 || now.Sub(c.readings[len(c.readings)-1].at) > ChaseWindow
}

// followsAllThatGrows goes by the leader's report, which lists the active recordings and no sound stopped one.
func followsAllThatGrows(member, leader api.PlaneReport) bool {
	for _, led := range leader.Holdings {
		if h, listed := member.Holding(led.Recording); led.Current && (!listed || !h.Current) {
			return false
		}
	}
	return member.Following && member.Behind == 0
}

// Mends reports whether producers may be slowed for a member: a newcomer, or a voter that has come back. One
// that is simply too slow would fall behind again, and so hold them to its own speed for good.
func Mends(c Chase, seats raftstate.Servers, change *catalog.Change) bool {
	seat, _ := seats.Find(c.Member)
	newcomer := change != nil && change.Add == c.Member
	return newcomer || seat.Voter && c.Arriving
}

// Dependable reports whether a voter counts towards what the cluster can lose.
func Dependable(c *catalog.Catalog, report api.PlaneReport) bool {
	return Live(c, report) && report.Behind == 0 && !Suspect(report) && !report.DiskFull
}
