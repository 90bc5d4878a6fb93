package service

import (
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Most rights follow from the caller's role on a channel, and each method states its own. This file has
// the ones that also depend on what is being changed.

// mayPurge lets an admin purge any recording. A writer may purge only a consumer's snapshot, since saving
// one removes older ones. Purge has already refused any caller that is less than a writer.
func mayPurge(caller Caller, c *catalog.Catalog, id catalog.RecordingID) error {
	// A recording that is gone passes, so that a retry gets the outcome of its first try.
	if caller.RoleOnRecording(c, id) >= access.Admin || c.Deleted(id) {
		return nil
	}
	r, err := c.Recording(id)
	if err != nil {
		return err
	}
	if !rules.IsSnapshot(r) {
		return fault.New(fault.Forbidden,
			"recording %d is no snapshot, so purging it needs the role admin; use another credential", id)
	}
	return nil
}

// authorityOver says in which role a caller sets or releases a hold. The catalog keeps a writer from
// moving or releasing an admin's. With no authority, the hold is anybody's.
func (s *Service) authorityOver(id catalog.RecordingID, hold string, caller Caller) catalog.Authority {
	switch {
	case !s.Settings.Guarded:
		return ""
	case caller.RoleOnRecording(s.Store.Applied(), id) <= access.Write:
		return catalog.AsWriter
	case strings.HasPrefix(hold, api.SnapshotHolds): // any writer may delete the snapshot, and so its hold
		return ""
	}
	return catalog.AsAdmin
}
