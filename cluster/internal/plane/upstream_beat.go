package plane

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// beat sends heartbeats until ctx ends or nothing arrives any more, and then closes the connection. It counts
// silence in beats and not by the clock, so that a pause of this process is not held against the leader.
func (u *upstream) beat(ctx context.Context) (wentSilent bool) {
	defer u.conn.Close()
	var silence, sinceAnswer time.Duration
	// The first beat may be a short one. The stream has just opened, so it never counts as silent.
	received, answers := int64(-1), int64(0)
	for wait.Tick(ctx, heartbeatEvery) {
		receivedBefore, answersBefore := received, answers
		received, answers = u.conn.Received(), u.answers.Load()
		sinceAnswer += heartbeatEvery
		if answers != answersBefore {
			sinceAnswer = 0
		}
		switch {
		case received != receivedBefore:
			silence = 0
			if u.unstamped.Load() {
				u.plane.pulse.current.raise(u.plane.pulse.now())
			}
			// On a slow link an answer may queue behind seconds of data, which shows a working leader as well.
			// A leader that sends data and only repeats an old answer does not hear this member.
			if answersQueue := answers > 0 && sinceAnswer >= 2*repeatAfter; answersQueue {
				u.plane.pulse.signs.Add(1)
			}
		case u.storing.Load():
			continue // this member's own disk is the cause, and the leader should not count on it meanwhile
		default:
			silence += heartbeatEvery
		}
		if silence >= u.plane.patience.Redial() {
			u.conn.Doubt(silence) // so that the idle connections to the leader go too
			return true
		}
		u.sendBeat()
	}
	return false
}

func (u *upstream) sendBeat() {
	p := u.plane
	beat := wire.Beat{Stamp: p.pulse.now(), DiskDelay: p.pulse.ownDisk.load()}
	p.disk.Measure()
	if p.disk.Full() {
		beat.Flags = wire.Full
	}
	if p.disk.Short() {
		beat.Flags |= wire.Short
	}
	if p.catchUp.current() != nil {
		beat.Flags |= wire.Copying
	}
	beat.Post(u.conn)
}

// hearAnswer takes in the leader's heartbeat. All that the leader sent before it has been written.
func (u *upstream) hearAnswer(payload []byte) error {
	answer, err := wire.ParseAnswer(payload)
	if err != nil {
		return err
	}
	pulse, patience := &u.plane.pulse, u.plane.patience
	now := pulse.now()
	u.answers.Add(1)
	pulse.peerDisk.store(answer.DiskDelay)

	u.unstamped.Store(answer.Stamp == 0)
	sent := cmp.Or(answer.Stamp, now)
	if repeated := sent == u.stamp.load(); repeated {
		return nil
	}
	u.stamp.store(sent)
	pulse.answered.store(now)
	u.plane.copyPace.hear(answer.CopyRate, now)
	// An answer that is late although no data was in its way shows a path that can carry next to nothing.
	if timely := now-sent < patience.Readers(); timely || u.gotData {
		pulse.signs.Add(1)
	}
	u.gotData = false
	pulse.served.Store(uint64(u.epoch))

	// A member whose catalog is stuck would not know that a recording has stopped, or gone on in a new span.
	catalogBehind := u.catalogLag.behind(u.plane.Reconciled().Index, answer.Index, now)
	behind := max(now-sent, answer.Behind, catalogBehind)
	pulse.current.store(now - behind)
	if behind >= patience.Live() {
		u.lateBy.store(behind)
		u.lateUntil.store(now + patience.Recovery())
	}
	return nil
}
