package plane

import "github.com/tapedeck/tapedeck/archive/batch"

// Connected returns the producers that have a session with this member as the leader. It takes r.mu.
func (r *Replica) Connected() map[batch.ProducerID]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	connected := map[batch.ProducerID]bool{}
	if r.lead != nil {
		for s := range r.lead.sessions {
			connected[s.open.Producer] = true
		}
	}
	return connected
}
