package check

import (
	"fmt"
	"time"
)

// Coverage counts the paths that a history has taken and that chance might have left out.
type Coverage struct {
	Rolls, DailyRolls, Commits, FencedCommits, Refusals int
	// Streams are the Aeron sessions, Played the messages in whole replays of them, and Short their recordings that
	// note a loss.
	Streams, Played, Short int
	// Switches are the planned ones that were asked for, and SetAside the messages that Forks have cost.
	Switches, Forks, SetAside int
	// Crossings are the replays that began where only the cold store had the messages, and went on in a member's files.
	Crossings int
}

// Add counts another history in.
func (c *Coverage) Add(other Coverage) {
	c.Rolls += other.Rolls
	c.DailyRolls += other.DailyRolls
	c.Refusals += other.Refusals
	c.Streams += other.Streams
	c.Played += other.Played
	c.Short += other.Short
	c.Switches += other.Switches
	c.Forks += other.Forks
	c.SetAside += other.SetAside
	c.Commits += other.Commits
	c.FencedCommits += other.FencedCommits
	c.Crossings += other.Crossings
}

func (c Coverage) String() string {
	return fmt.Sprintf(
		"%d rolls, %d of them daily, %d cursors committed and %d fenced, %d replays from cold into local\n"+
			"%d callers refused, %d Aeron sessions, %d of their messages replayed, %d of their recordings stopped short\n"+
			"%d planned switches asked for, %d forced promotions, %d messages set aside",
		c.Rolls, c.DailyRolls, c.Commits, c.FencedCommits, c.Crossings, c.Refusals, c.Streams, c.Played, c.Short,
		c.Switches, c.Forks, c.SetAside)
}

// Coverage knows of a cold part only from the last listing before a replay.
func (h *History) Coverage() Coverage {
	days := h.days()
	c := Coverage{Rolls: len(days.ends), DailyRolls: len(h.dailyRolls()), Streams: len(h.Streams)}
	c.Switches = len(h.Switches)
	if h.Fork != nil {
		c.Forks = 1
		for _, aside := range h.Fork.SetAside {
			c.SetAside += int(aside.End - aside.First)
		}
	}
	c.Refusals = len(filter(h.Trespasses, func(t Trespass) bool { return t.Due != OK && t.Outcome == t.Due }))
	c.Short = len(filter(h.Takes, func(t Take) bool { return t.Final && t.Short }))
	for _, p := range filter(h.Playbacks, func(p Playback) bool { return p.Outcome == OK }) {
		c.Played += len(p.Seen)
	}
	for _, s := range h.Steps {
		switch {
		case s.Verb == Commit && s.Outcome == OK:
			c.Commits++
		case s.Verb == Commit && s.Outcome == Fenced:
			c.FencedCommits++
		}
	}
	sightings := map[Recording][]coldSighting{}
	for _, o := range h.Operations {
		for _, d := range filter(o.Answer, func(d Description) bool { return d.LocalFrom != 0 }) {
			chain := days.chainOf(d.ID)
			sightings[chain] = append(sightings[chain], coldSighting{o.Return, d.LocalFrom})
		}
	}
	for _, read := range h.Reads {
		var localFrom Position
		for _, sighting := range sightings[days.chainOf(read.Recording)] {
			if sighting.at < read.Call {
				localFrom = max(localFrom, sighting.localFrom)
			}
		}
		if read.From < localFrom && localFrom < read.end() {
			c.Crossings++
		}
	}
	return c
}

type coldSighting struct {
	at        time.Duration
	localFrom Position
}
