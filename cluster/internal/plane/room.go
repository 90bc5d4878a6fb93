package plane

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// roomNewsAge is how long a leader's knowledge of its followers' disks may be out of date.
	roomNewsAge = 3 * heartbeatEvery
	// A producer that finds no room is tried again every roomPollEvery, for roomPatience.
	roomPollEvery = 20 * time.Millisecond
	roomPatience  = 2 * roomNewsAge
)

// roomCount is a rules.Room that each append can read without a lock.
type roomCount struct{ voters, roomy, full atomic.Int32 }

func (c *roomCount) load() rules.Room {
	return rules.Room{Voters: int(c.voters.Load()), Roomy: int(c.roomy.Load()), Full: int(c.full.Load())}
}

func (c *roomCount) store(room rules.Room) {
	c.full.Store(int32(room.Full))
	c.roomy.Store(int32(room.Roomy))
	c.voters.Store(int32(room.Voters))
}

// countRoom notes how many of the following voters have room. It takes p.mu.
func (p *Plane) countRoom() {
	voters := p.Reconciled().Epoch.Voters
	room := rules.Room{Voters: len(voters)}
	p.mu.RLock()
	for member, l := range p.links {
		if !slices.Contains(voters, member) {
			continue
		}
		if l.full.Load() {
			room.Full++
		} else {
			room.Roomy++
		}
	}
	p.mu.RUnlock()
	p.room.store(room)
	p.notePressure()
}

// ShouldYield reports whether this leader's disk is full while the others could go on without it.
func (p *Plane) ShouldYield() bool {
	p.disk.Measure()
	p.notePressure()
	return rules.GivesWay(p.disk.FullFor(), roomNewsAge, p.room.load())
}

// isLackOfRoom reports whether a write has failed because the disk is full, as it is now known to be.
func (p *Plane) isLackOfRoom(err error) bool {
	if !vfs.OutOfSpace(err) {
		return false
	}
	p.disk.Measure()
	return p.disk.Full()
}

// CheckRoom returns the refusal that a producer would get for lack of disk space, or nil.
func (p *Plane) CheckRoom(ctx context.Context) error { return p.awaitRoom(ctx, 0) }

// awaitRoom is admit with a moment's patience, so that a refusal rests on fresh news: a purge may just
// have made room, or the followers that seem able to take over may be as full. It waits longer while files are
// being left to the cold store.
func (p *Plane) awaitRoom(ctx context.Context, bytes int) error {
	patience := roomPatience
	for waited := time.Duration(0); ; waited += roomPollEvery {
		err := p.admit(bytes)
		if err == nil || !p.leadsAnEpoch() {
			return err
		}
		p.notePressure()
		if p.pressure.relieving.Load() {
			patience = min(waited+roomPatience, reliefPatience)
		}
		if waited >= patience {
			return err
		}
		if !wait.Sleep(ctx, roomPollEvery) {
			return err
		}
	}
}

// admit returns the refusal for so many bytes of new messages, or nil if this leader takes them. It takes
// no lock, and may be called with a replica's held.
func (p *Plane) admit(bytes int) error {
	const advice = "purge a recording or its old segments"
	hasRoom := p.disk.Take(bytes)
	switch rules.Admit(hasRoom, p.room.load()) {
	case rules.Admitted:
		return nil
	case rules.FollowersFull:
		return fault.New(fault.DiskFull,
			"too many members have less than their reserve of disk space or of inodes; "+advice)
	case rules.LeaderGivingWay:
		return fault.New(fault.Unavailable, "the disk of %s is full, and it is handing leadership over", p.self.Name())
	}
	if p.disk.OutOfInodes() {
		return fault.New(fault.DiskFull, "the disk of %s has %d inodes left, and it keeps %d in reserve; "+advice,
			p.self.Name(), p.disk.FreeInodes(), p.disk.InodeReserve())
	}
	free := humanize.IBytes(uint64(p.disk.Free()))
	reserve := humanize.IBytes(uint64(p.disk.Reserve()))
	return fault.New(fault.DiskFull, "%s has %s of disk space left, and keeps %s in reserve; "+advice,
		p.self.Name(), free, reserve)
}
