package client

// This file decides which clusters may share a list of addresses, and which of them to use.

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// duty is what a site is good for.
type duty int

const (
	// outOfUse is a site that is fenced, or behind a generation that the client has seen. It may have messages
	// that have since been given up.
	outOfUse duty = iota
	// standIn is a standby, which serves reads until a primary answers.
	standIn
	// inCharge is the primary, or the only site that is listed.
	inCharge
)

// family is the sites that a client's addresses have led to. None is ever forgotten, and so nor is a generation.
type family struct {
	id    catalog.ClusterID // empty until a site has told its standing
	sites []*site
}

// arePartners reports whether two clusters hold one history, and agree on which of them takes the writes.
func arePartners(a, b catalog.Standing) bool {
	rivals := a.Role == SitePrimary && b.Role == SitePrimary && a.Generation == b.Generation
	return a.Family != "" && a.Family == b.Family && !rivals
}

// site returns nil for a cluster that is not known.
func (f *family) site(cluster catalog.ClusterID) *site {
	at := slices.IndexFunc(f.sites, func(s *site) bool { return s.cluster == cluster })
	if at < 0 {
		return nil
	}
	return f.sites[at]
}

// accept notes a site's standing, unless that makes it a stranger or the rival of another.
func (f *family) accept(s *site, told catalog.Standing) bool {
	standing := laterStanding(s.cluster, s.standing, told)
	others := slices.DeleteFunc(slices.Clone(f.sites), func(other *site) bool { return other == s })
	if len(others) == 0 {
		// A cluster changes its family as it becomes a standby or stops being one, and its own clients go with it.
		f.id = standing.Family
	}
	isKnown := len(others) < len(f.sites)
	if standing.Family != f.id {
		s.standing = standing // a site that has left is out of use for good
		return false
	}
	isRival := func(other *site) bool { return other.standing.Family == f.id && !arePartners(other.standing, standing) }
	if slices.ContainsFunc(others, isRival) {
		return false
	}
	if !isKnown {
		f.sites = append(f.sites, s)
	}
	s.standing = standing
	return true
}

func (f *family) newestGeneration() (newest Generation) {
	for _, s := range f.sites {
		if s.standing.Family == f.id {
			newest = max(newest, s.standing.Generation)
		}
	}
	return newest
}

// dutyOf is for a client that may have a choice.
func (f *family) dutyOf(s *site) duty {
	outdated := s.standing.Family != f.id || s.standing.Generation < f.newestGeneration()
	switch {
	case outdated:
		return outOfUse
	case s.standing.TakesWrites():
		return inCharge
	case s.standing.Role == SiteStandby:
		return standIn
	}
	return outOfUse
}

// best returns the site to use. The client leaves the present one only for one that answers and is of more use.
func (f *family) best(present *site) *site {
	use := func(s *site) duty {
		if len(s.alive) == 0 {
			return outOfUse
		}
		return f.dutyOf(s)
	}
	best := present
	for _, s := range f.sites {
		if use(s) > use(best) {
			best = s
		}
	}
	return best
}
