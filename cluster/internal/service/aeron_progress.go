package service

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

// AeronReach says where an active Aeron recording's publisher joined, and how much is committed.
type AeronReach struct {
	Recording        catalog.RecordingID
	Joined, Position catalog.BytePosition
}

// AeronProgress gives this member's catalog, and how far the active Aeron recordings in it are known to have
// got. It works on any member and asks no other, so it is cheap and may be a little behind.
func (s *Service) AeronProgress(caller Caller) (*catalog.Catalog, []AeronReach, error) {
	if err := caller.Needs(access.Read); err != nil {
		return nil, nil, err
	}
	c := s.Store.Applied()
	var all []AeronReach
	for r := range c.Recordings.Active() {
		if r.Aeron == nil {
			continue
		}
		replica := s.Plane.Opened(r.ID)
		if replica == nil || replica.View().Recording.LastSpan().ID != r.LastSpan().ID {
			continue // its position could overtake an event
		}
		if end, err := replica.ByteEnd(); err == nil { // a member that is catching up may lack the end
			all = append(all, AeronReach{Recording: r.ID, Joined: r.Aeron.Joined, Position: end.Byte})
		}
	}
	return c, all, nil
}
