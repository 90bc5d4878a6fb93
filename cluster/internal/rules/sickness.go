package rules

import (
	"slices"
	"time"
)

// Beat is how often a follower calls its leader, and how often a member looks at its disk.
const Beat = 100 * time.Millisecond

// Patience is how long a part may hold things up before the cluster goes on without it. Every limit
// for a sick part follows from it, so election_timeout is the one setting for a slow network or machine.
type Patience time.Duration

// PatienceFor leaves a dead or frozen leader to the election timeout, which runs out first.
func PatienceFor(electionTimeout time.Duration) Patience {
	return Patience(max(2*electionTimeout, 5*Beat))
}

// Redial is how long a follower's stream may bring nothing before it dials again. That is longer than
// TCP takes to resend a lost packet, and soon enough that dead connections need no election.
func (p Patience) Redial() time.Duration { return time.Duration(p) * 3 / 5 }

// Poll is how long the followers of a failed leader wait for each other's opinion.
func (p Patience) Poll() time.Duration { return time.Duration(p) / 5 }

// Readers is how far behind in time a member may be and still keep readers that wait for new messages.
func (p Patience) Readers() time.Duration { return time.Duration(p) }

// Live is how far behind in time a member may be and still count as live.
func (p Patience) Live() time.Duration { return 2 * time.Duration(p) }

// Recovery is how long a member that fell behind must keep up before it counts as live again.
func (p Patience) Recovery() time.Duration { return 4 * time.Duration(p) }

// longStall is how long one write or sync must have run to count against a leader by itself.
func (p Patience) longStall() time.Duration { return time.Duration(p) * 4 / 5 }

// slowDisk is the least delay that counts against a disk.
func (p Patience) slowDisk() time.Duration { return time.Duration(p) / 10 }

// DiskHistory is what a member has seen of its disk in the last ten seconds. Each sample is how long its
// oldest unfinished write or sync had been running.
type DiskHistory struct {
	samples [10 * time.Second / Beat]time.Duration
	newest  int
}

// Add takes the next sample. A process that was paused finds its writes overdue too, so a sample counts
// only as far as the one before bears it out.
func (h *DiskHistory) Add(stalled time.Duration) {
	credible := h.samples[h.newest] + 2*Beat
	h.newest = (h.newest + 1) % len(h.samples)
	h.samples[h.newest] = min(stalled, credible)
}

// Disk sums the history up.
func (h *DiskHistory) Disk() Disk {
	var total time.Duration
	for _, sample := range h.samples {
		total += sample
	}
	return Disk{
		Stalled: h.samples[h.newest],
		Mean:    total / time.Duration(len(h.samples)),
		Worst:   slices.Max(h.samples[:]),
	}
}

// Disk is the newest, the mean and the worst sample of a DiskHistory.
type Disk struct {
	Stalled, Mean, Worst time.Duration
	// Hung is how long any operation, in the background too, has run if that is past disk_timeout, or else 0.
	Hung time.Duration
}

// Delay is how much the disk holds its member up, as the member tells the others.
func (d Disk) Delay(p Patience) time.Duration {
	delay := max(d.Mean, d.Hung)
	if d.Stalled >= p.longStall() {
		delay = max(delay, d.Stalled)
	}
	return delay
}

// Slow reports whether the disk has hung, or has for a while been much worse than one with the other delay.
func (d Disk) Slow(other time.Duration, p Patience) bool {
	return d.Hung > 0 || muchWorse(d.Mean, other, p)
}

func muchWorse(delay, other time.Duration, p Patience) bool {
	return delay >= p.slowDisk() && delay/4 > other
}

// Grievance is what a follower has against its leader.
type Grievance struct {
	// Silence is how long the leader has neither answered nor sent anything.
	Silence time.Duration
	// Served is false while the leader has yet to open an epoch and answer in it.
	Served bool
	// FailedLeaders counts the leaders just before this one that never served this follower.
	FailedLeaders int
	// LeaderDisk is the delay that the leader last gave for its disk.
	LeaderDisk time.Duration
	// diskCalm is how long that has not grown.
	diskCalm time.Duration
}

// HearOfDisk takes the delay that the leader gives for its disk, once each Beat.
func (g *Grievance) HearOfDisk(delay time.Duration) {
	const noise = 100 * time.Microsecond // a sound disk's syncs move the mean too
	g.diskCalm += Beat
	if delay > g.LeaderDisk+noise {
		g.diskCalm = 0
	}
	g.LeaderDisk = delay
}

// allowance is how long the leader may be silent. Opening an epoch is work, which on a slow cluster
// no leader would finish unless each got more time than the one before.
func (g Grievance) allowance(p Patience) time.Duration {
	const mostDoublings = 5
	if g.Served {
		return time.Duration(p)
	}
	return 4 * time.Duration(p) << min(g.FailedLeaders, mostDoublings)
}

// Complaint is why a follower wants another leader.
type Complaint string

// The complaints. Each is a clause for the log.
const (
	NoComplaint  Complaint = ""
	LeaderSilent Complaint = "the leader serves no stream"
	LeaderSlow   Complaint = "the leader's disk is much slower than its followers'"
)

// Complain decides whether a follower wants another leader. It must be able to do better itself, so it
// judges the leader against its own disk, and against the time that a trial write to it has just taken.
// That keeps members which are all equally slow from passing leadership around.
func Complain(g Grievance, own Disk, trial time.Duration, p Patience) Complaint {
	ownWorst := max(own.Worst, own.Hung, trial)
	ownDelay := max(own.Delay(p), trial)
	leaderStalled := g.LeaderDisk >= p.longStall()
	// A stop or a purge keeps a leader from answering for several syncs in a row, and an extension may follow at once.
	const syncsInARow = 16
	beyondOwnDisk := g.Silence/2 > ownWorst && g.Silence/syncsInARow > trial
	switch {
	case g.Silence >= g.allowance(p) && beyondOwnDisk:
		return LeaderSilent
	case leaderStalled && g.LeaderDisk/2 <= ownWorst:
		return NoComplaint // this disk has lately stalled for about as long
	case g.diskCalm >= p.Recovery():
		return NoComplaint // the trouble is over, and this member may only have forgotten its share of it sooner
	case muchWorse(g.LeaderDisk, ownDelay, p):
		return LeaderSlow
	}
	return NoComplaint
}

// Grace is how long a follower whose disk was slow before waits until it goes by a quicker trial write. The leader's
// disk may have recovered with its own, and the leader's next answer then needs that long to count.
func Grace(before, trial time.Duration, p Patience) time.Duration {
	if recovering := before >= p.slowDisk() && trial < before; recovering {
		return time.Duration(p) * 3 / 5
	}
	return 0
}

// HeardByMajority returns the latest time at which a leader had heard from a majority, itself included.
// heard has that time for each other voter that is connected, and is reordered.
func HeardByMajority(voters int, heard []time.Duration, now time.Duration) time.Duration {
	needed := Majority(voters) - 1
	switch {
	case needed == 0:
		return now
	case needed > len(heard):
		return 0
	}
	slices.Sort(heard)
	return heard[len(heard)-needed]
}
