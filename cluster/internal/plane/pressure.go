package plane

import (
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// reliefPatience is how long a producer that finds no room waits while files are being left to the cold store.
const reliefPatience = 10 * time.Second

// pressure is how short of disk the members are, as their leader knows it. It takes no lock.
type pressure struct {
	worst atomic.Uint32 // a rules.Pressure
	moved wait.Broadcast
	// relieving is set while the leader has found files that the cold store lets it delete.
	relieving atomic.Bool
}

// Pressure returns that of the member which has least room, and a channel that is closed when it changes.
func (p *Plane) Pressure() (rules.Pressure, <-chan struct{}) {
	moved := p.pressure.moved.Next()
	return rules.Pressure(p.pressure.worst.Load()), moved
}

// SetRelieving says whether room is being made, so that producers are kept waiting rather than refused.
func (p *Plane) SetRelieving(relieving bool) { p.pressure.relieving.Store(relieving) }

// notePressure takes in the last measurement of this disk, and the last heartbeats. It takes p.mu.
func (p *Plane) notePressure() {
	worst := rules.PressureOf(p.disk.Short(), p.disk.Full())
	p.mu.RLock()
	for _, l := range p.links {
		worst = max(worst, rules.PressureOf(l.short.Load(), l.full.Load()))
	}
	p.mu.RUnlock()
	if p.pressure.worst.Swap(uint32(worst)) != uint32(worst) {
		p.pressure.moved.Notify()
	}
}
