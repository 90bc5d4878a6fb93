package client

// This file has what a call is told when the site in use will not do for it.

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// atStandby is an ErrUnavailable that matches ErrStandby too. Its code stays the first, since a primary may yet answer.
type atStandby struct{ error }

func (e atStandby) Unwrap() []error { return []error{e.error, ErrStandby} }

// explain says why a site will not do for a call.
func (d *directory) explain(s *stay) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	missing := fmt.Sprintf("no primary of generation %d answers", d.family.newestGeneration())
	silent := slices.DeleteFunc(slices.Clone(d.seeds), func(address string) bool { return d.responds[address] })
	if len(silent) > 0 {
		missing += fmt.Sprintf(" (%s did not answer)", strings.Join(silent, ", "))
	}
	state := d.stateOf(d.family.site(s.cluster))
	return atStandby{fault.New(fault.Unavailable, "cluster %s %s, and %s", s.cluster, state, missing)}
}

// stateOf describes a site that is not the primary. The caller holds mu.
func (d *directory) stateOf(s *site) string {
	if s == nil || s.standing.Family != d.family.id {
		return "has gone its own way"
	}
	state := "has given way to another"
	if s.standing.Role == SiteStandby {
		state = "is a standby of another"
	}
	if len(s.source) > 0 {
		state += " at " + strings.Join(s.source, ",")
	}
	return state
}

// askForSource finds out, for explain, where a site would send writes. A hello does not say. It does not wait for
// the answer, which would lengthen the pause of a switch.
func (d *directory) askForSource(to leader) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.family.site(to.Cluster)
	if s == nil || s.sourceAskedIn == to.stay || d.ctx.Err() != nil {
		return
	}
	s.source = nil
	s.sourceAskedIn = to.stay
	d.asking.Go(func() {
		ctx, cancel := context.WithTimeout(d.ctx, roundLimit)
		defer cancel()
		told, err := transport.Call[Site](ctx, d.dialer, to.Target, http.MethodGet, api.StandbyPath, api.None{})
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case err != nil && transient(err):
			s.sourceAskedIn = nil
		case err == nil && told.Source != nil:
			s.source = told.Source.Addresses
		}
	})
}
