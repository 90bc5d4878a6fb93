package service

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// checkLocalLimits refuses new ones that could free nothing, so that nobody counts on them while the disks fill.
func (s *Service) checkLocalLimits(id catalog.RecordingID, limits catalog.Retention) error {
	c := s.Store.Applied()
	if s.Files.Cold != nil || c.ColdStore.InUse() {
		return nil
	}
	var was catalog.Retention
	if r := c.Recordings.Get(id); r != nil {
		was = r.Retention
	}
	setsSize := limits.LocalBytes > 0 && limits.LocalBytes != was.LocalBytes
	setsAge := limits.LocalAge > 0 && limits.LocalAge != was.LocalAge
	if setsSize || setsAge {
		return fault.New(fault.Conflict,
			"local limits need a cold store to hold the rest, and the cluster has none; start its members with --cold-store")
	}
	return nil
}
