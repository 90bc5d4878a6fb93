package plane

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

const (
	// heartbeatEvery is also how stale a follower's commit position gets while no reader waits on it.
	heartbeatEvery = rules.Beat
	// repeatAfter is when a leader that has not got to the next heartbeat repeats its last answer.
	repeatAfter = heartbeatEvery * 3 / 2
	// linkTimeout is how long a leader keeps the stream of a member that sends no heartbeat.
	linkTimeout = 3 * time.Second
)

// answerBeat sends the commit positions that no data has carried, and then the answer. It runs where
// acknowledgements are handled, and takes each replica's lock as they do, so a leader that cannot commit
// cannot answer either.
func (l *link) answerBeat(beat wire.Beat) error {
	now := l.plane.pulse.now()
	l.heard.store(now)
	l.diskDelay.store(beat.DiskDelay)
	l.full.Store(beat.Flags&wire.Full != 0)
	l.short.Store(beat.Flags&wire.Short != 0)
	l.copying.Store(beat.Flags&wire.Copying != 0)
	l.plane.countRoom()
	l.plane.countHeard()

	answer := wire.Answer{Stamp: beat.Stamp, Index: l.plane.Reconciled().Index, CopyRate: l.plane.copyLimit(now)}
	for _, f := range l.allFollowers() {
		f.replica.mu.Lock()
		f.tellCommit()
		if f.attached {
			answer.Behind = max(answer.Behind, f.lag.behind(f.acknowledged, f.replica.commit, now))
		} else {
			l.removeFollower(f)
		}
		f.replica.mu.Unlock()
	}

	l.mu.Lock()
	l.answer = answer
	if l.repeat == nil {
		l.repeat = time.AfterFunc(repeatAfter, l.sendAnswer)
	}
	l.mu.Unlock()
	l.sendAnswer()
	return l.conn.SetReadDeadline(time.Now().Add(linkTimeout))
}

// sendAnswer sends the newest answer, and has that repeated until there is another. A repeat shows the follower
// that the connection is sound, and brings it news of this disk. It takes l.mu.
func (l *link) sendAnswer() {
	l.mu.Lock()
	answer, over := l.answer, l.over
	if !over {
		l.repeat.Reset(repeatAfter)
	}
	l.mu.Unlock()
	if !over {
		answer.DiskDelay = l.plane.pulse.ownDisk.load()
		answer.Post(l.conn)
	}
}

// stopAnswering takes l.mu.
func (l *link) stopAnswering() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.over = true
	if l.repeat != nil {
		l.repeat.Stop()
	}
}

// countHeard notes when a majority was last heard from, and the best disk among the voters. It takes p.mu.
func (p *Plane) countHeard() {
	voters := p.Reconciled().Epoch.Voters
	var heard []time.Duration
	bestDisk := unknownDelay
	for _, l := range p.allLinks() {
		if at := l.heard.load(); at != 0 && slices.Contains(voters, l.member) {
			heard = append(heard, at)
			bestDisk = min(bestDisk, l.diskDelay.load())
		}
	}
	p.pulse.current.raise(rules.HeardByMajority(len(voters), heard, p.pulse.now()))
	p.pulse.peerDisk.store(bestDisk)
}
