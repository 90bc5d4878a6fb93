package main

import (
	"slices"
)

// lastRelease is the column of the released commit, which the present tree is compared with.
const lastRelease = "released"

// besideReleased returns the suite with one more column. The released side joins the trials themselves, so the two
// releases are measured within seconds of each other, and a slow minute of the machine falls on both.
func (s *suite) besideReleased() *suite {
	wider := *s
	wider.columns = slices.Insert(slices.Clone(s.columns), 1, lastRelease)
	wider.trials = nil
	for _, t := range s.trials {
		if t.released {
			t = t.besideReleased()
		}
		wider.trials = append(wider.trials, t)
	}
	return &wider
}

// besideReleased returns the trial with a twin of its first side, which differs only in the clusterctl that it runs.
func (t trial) besideReleased() trial {
	present := t.sides[0]
	twin := side{lastRelease, func(g *group) system {
		g.binary = g.bench.releasedClusterctl
		return present.new(g)
	}}
	t.sides = slices.Insert(slices.Clone(t.sides), 1, twin)

	t.rows = slices.Clone(t.rows)
	for i, r := range t.rows {
		hasTarget := slices.ContainsFunc(r.Targets, func(t target) bool { return t.Against == lastRelease })
		if !hasTarget {
			t.rows[i].Targets = append(slices.Clone(r.Targets), target{Against: lastRelease})
		}
	}
	return t
}
