package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

const (
	// A member does well enough by itself if this share of its intake is gain, or if it is this near the end.
	goodGain = 1.0 / 4
	nearEnd  = 3 * time.Second

	// pacedShare is how much of the member's intake producers may add. The rest is its gain.
	pacedShare = 1.0 / 2
	// leastPace is the share of their own rate that producers always keep. A member that would need them
	// slower is beyond this help.
	leastPace = 1.0 / 8
	// lowestRate is the bytes a second below which producers are never slowed. So little fills no network, and
	// a member that cannot outrun it is itself at fault.
	lowestRate = 256 << 10
	// leastReturn is the share of the producers' own rate that the member must gain, for slowing them to go on.
	// It may fall short of that for returnPatience.
	leastReturn    = 1.0 / 12
	returnPatience = 2 * ChaseWindow

	// promotionPatience is how long a pace is kept for a member that has reached the live stream. A
	// newcomer's promotion takes a few steps. If producers were let go between them, it would fall behind, and
	// the next epoch would have to wait until all that they had sent ahead was copied.
	promotionPatience = 15 * time.Second
	// After a pace that did not help, producers are left alone for firstRest, and twice as long each time.
	firstRest   = 5 * time.Second
	longestRest = 10 * time.Minute
)

// Pace is a leader's decision on slowing its producers. The zero value slows nobody.
type Pace struct {
	// For is the member for whose sake producers are slowed, or empty.
	For catalog.MemberID
	// Rate is the bytes a second that they may add in all.
	Rate float64

	demand    float64   // what they added before they were slowed
	lastPaid  time.Time // when the member last gained leastReturn, or else when the pace began
	lastHeld  time.Time // when a producer last had to wait
	liveSince time.Time // zero while the member is not on the live stream

	restUntil time.Time     // no pace begins before this
	lastRest  time.Duration // 0 unless the last pace did not help
}

// PaceInput is what a leader has just found out.
type PaceInput struct {
	Now time.Time
	// CanLose is how many more voters may fail before appends stop.
	CanLose int
	// Menders are the members that are catching up, and will add to the redundancy once they have.
	Menders []Chase
	// Held means that a producer has had to wait since the last decision.
	Held bool
}

// NextPace decides whether producers are slowed from now on, and how far. They are slowed only while the
// cluster has no voter to spare, and only if that lets a member catch up which otherwise would not.
func NextPace(p Pace, in PaceInput) Pace {
	if p.For == "" {
		return p.considerStart(in)
	}
	at := slices.IndexFunc(in.Menders, func(c Chase) bool { return c.Member == p.For })
	if in.CanLose > 0 || at < 0 {
		return ended(in.Now)
	}
	if in.Held {
		p.lastHeld = in.Now
	}
	return p.adjust(in.Menders[at], in.Now)
}

func (p Pace) considerStart(in PaceInput) Pace {
	if in.CanLose > 0 || in.Now.Before(p.restUntil) {
		return p
	}
	var needy []Chase
	for _, c := range in.Menders {
		switch {
		case c.Span < ChaseWindow: // too early to say
		case c.doesWell():
			return p // one member is enough to have a voter to spare
		case c.Intake*pacedShare >= floorFor(c.Growth):
			needy = append(needy, c)
		}
	}
	if len(needy) == 0 {
		return p
	}
	nearest := slices.MinFunc(needy, func(a, b Chase) int {
		return cmp.Compare(float64(a.Left)/a.Intake, float64(b.Left)/b.Intake)
	})
	return Pace{
		For:      nearest.Member,
		Rate:     nearest.Intake * pacedShare,
		demand:   nearest.Growth,
		lastPaid: in.Now,
		lastHeld: in.Now,
		lastRest: p.lastRest,
	}
}

// floorFor is the least rate for producers that would add so much by themselves.
func floorFor(demand float64) float64 { return max(demand*leastPace, lowestRate) }

// doesWell reports whether a member needs no help. One on the live stream lacks only history that does not grow.
func (c Chase) doesWell() bool {
	gain := c.gain()
	soonDone := float64(c.Left) < gain*nearEnd.Seconds()
	return c.Live || gain > 0 && (gain >= c.Intake*goodGain || soonDone)
}

// adjust follows the intake of the member that a pace is for, or ends the pace.
func (p Pace) adjust(c Chase, now time.Time) Pace {
	// Producers that nobody holds have slowed down by themselves, unless a step of the promotion has stopped them.
	if now.Sub(p.lastHeld) > ChaseWindow && p.liveSince.IsZero() {
		return ended(now)
	}
	// A member near the end takes in only what there is, so its intake no longer shows what it could do.
	// If it is stuck there, producers leave it behind within a second.
	atTheEnd := float64(c.Left) < p.Rate
	if c.Live || atTheEnd {
		if p.liveSince.IsZero() {
			p.liveSince = now
		}
		switch {
		case now.Sub(p.liveSince) <= promotionPatience:
			return p
		case atTheEnd: // it waits for something that no pace will bring
			return p.giveUp(now)
		}
		return ended(now) // it still copies history, and may need help again
	}
	p.liveSince = time.Time{}

	// The gain may dip when the member's intake drops, until the rate has followed. So that is given time.
	// And at first the network may be busy with what producers had sent ahead, which must clear as well.
	if c.gain()+c.Clearing >= p.demand*leastReturn {
		p.lastPaid = now
	}
	stuck := c.Intake < floorFor(p.demand)
	if stuck || now.Sub(p.lastPaid) > returnPatience {
		return p.giveUp(now)
	}
	p.Rate = max(c.Intake*pacedShare, floorFor(p.demand))
	return p
}

// giveUp ends a pace that did not help.
func (p Pace) giveUp(now time.Time) Pace {
	rest := min(max(2*p.lastRest, firstRest), longestRest)
	return Pace{restUntil: now.Add(rest), lastRest: rest}
}

// ended waits until the producers have been measured afresh. Otherwise their slowed rate would pass for
// their own, and each pace could take them lower than the last.
func ended(now time.Time) Pace { return Pace{restUntil: now.Add(ChaseWindow)} }

// Traffic is what producers have added since the last decision, in bytes a second.
type Traffic struct {
	// Growth is what they added in all, and Busiest the most that one of them did.
	Growth, Busiest float64
	Producers       int
}

// NextShare returns the bytes a second that any one producer may add, so that together they come to the
// rate. It is given the last share, or 0, with the traffic that came of it.
// Those that want less than an equal part are never slowed, and the others divide what is left.
func NextShare(rate, lastShare float64, traffic Traffic) float64 {
	if lastShare == 0 || rate == 0 {
		return rate
	}
	// Growth comes in lumps, so one measurement corrects only half of the error that it shows.
	excess := traffic.Growth/rate - 1
	correction := max(1-excess/2, 0.5)
	// A share that nobody uses up slows nobody. Among many producers it would take too many steps to come down.
	if excess > 0 {
		lastShare = min(lastShare, traffic.Busiest)
	}
	equalPart := rate / float64(max(traffic.Producers, 1))
	return min(max(lastShare*correction, equalPart), rate)
}
