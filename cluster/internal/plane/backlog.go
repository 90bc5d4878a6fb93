package plane

import (
	"errors"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

const (
	// A stopped recording of which the member has nothing is closed if more than crowdedAbove replicas are open.
	crowdedAbove = 256
	// backlogShare is how many of the backlog one round of catching up opens, and one report lists.
	backlogShare = 128
)

// backlog is the stopped recordings of which this member has nothing, and which are closed until their turn
// comes to be copied. It is guarded by Plane.mu, so that each such recording is always either here or open.
type backlog struct {
	lacking  map[catalog.RecordingID]uint64 // messages
	messages uint64                         // of them all
}

func (b *backlog) add(recording *catalog.Recording) {
	if b.lacking == nil {
		b.lacking = map[catalog.RecordingID]uint64{}
	}
	b.lacking[recording.ID] = uint64(recording.Stop - recording.LocalStart())
	b.messages += b.lacking[recording.ID]
}

func (b *backlog) remove(id catalog.RecordingID) {
	b.messages -= b.lacking[id]
	delete(b.lacking, id)
	if len(b.lacking) == 0 {
		b.lacking = nil // a map never shrinks
	}
}

// sample picks up to so many at random, so that those which no peer can give do not hold up the others. It also
// returns how many messages the others have.
func (b *backlog) sample(most int) (ids []catalog.RecordingID, otherMessages uint64) {
	otherMessages = b.messages
	for id, messages := range b.lacking {
		if len(ids) == most {
			break
		}
		ids = append(ids, id)
		otherMessages -= messages
	}
	return ids, otherMessages
}

// inBacklog takes p.mu.
func (p *Plane) inBacklog(id catalog.RecordingID) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	_, found := p.backlog.lacking[id]
	return found
}

// backlogMessages is 0 only if the backlog is empty. It takes p.mu.
func (p *Plane) backlogMessages() uint64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.backlog.messages
}

// openAndBacklog is allReplicas and a sample of the backlog, both of one moment. It takes p.mu.
func (p *Plane) openAndBacklog(most int) (open []*Replica, sample []catalog.RecordingID, otherMessages uint64) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	sample, otherMessages = p.backlog.sample(most)
	return slices.Collect(maps.Values(p.replicas)), sample, otherMessages
}

// belongsInBacklog reports whether closing a replica would forget nothing, and is worth it. It takes p.mu.
func (r *Replica) belongsInBacklog(recording *catalog.Recording) bool {
	start := recording.LocalStart()
	lacksAll := recording.Stopped && start < recording.Stop && r.log.End() == start
	if !lacksAll || r.log.Bytes() > 0 || len(r.log.Damage()) > 0 {
		return false
	}
	r.plane.mu.RLock()
	defer r.plane.mu.RUnlock()
	return len(r.plane.replicas) > crowdedAbove
}

// joinBacklogUnlessUsed is removeUnlessUsed for a replica that belongs in the backlog. It takes p.mu.
func (p *Plane) joinBacklogUnlessUsed(r *Replica, uses uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.uses.Load() != uses {
		return false
	}
	delete(p.replicas, r.id)
	p.backlog.add(r.View().Recording)
	p.catchUpBell.Ring()
	return true
}

// joinBacklog is for a recording that a start has not admitted. It takes p.mu.
func (p *Plane) joinBacklog(recording *catalog.Recording) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backlog.add(recording)
}

// openFromBacklog is reopen for a recording in the backlog. That it has no files is no loss: any that there was
// has made the member suspect already.
func (p *Plane) openFromBacklog(recording *catalog.Recording) (*Replica, error) {
	const acknowledged, running = 0, false
	r, err := p.recoverReplica(recording, acknowledged)
	if err != nil {
		return nil, err
	}
	if err := r.reconcile(recording, running); err != nil {
		return nil, errors.Join(err, r.log.Close())
	}
	return r, nil
}

// useSomeOfBacklog opens one round's share, which the caller must release.
func (p *Plane) useSomeOfBacklog() (used []*Replica) {
	_, ids, _ := p.openAndBacklog(backlogShare)
	for _, id := range ids {
		if r, err := p.Replica(id); err == nil { // a failure shows in the member's report
			used = append(used, r)
		}
	}
	return used
}
