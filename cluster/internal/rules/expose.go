package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// A stock publisher's geometry, and the longest message of any.
const (
	usualTermLength = 16 << 20
	usualMTU        = 1408
	maxAeronMessage = 16 << 20
)

// Exposure returns the geometry with which to begin exposing a recording. done means that it is exposed as asked.
func Exposure(r *catalog.Recording, request api.Expose) (g catalog.Geometry, done bool, err error) {
	g = catalog.Geometry{TermLength: cmp.Or(request.TermLength, usualTermLength), MTU: cmp.Or(request.MTU, usualMTU)}
	if err := g.Check(); err != nil || r.Aeron == nil {
		return g, false, err
	}
	has := r.Aeron.Geometry
	if cmp.Or(request.TermLength, has.TermLength) != has.TermLength || cmp.Or(request.MTU, has.MTU) != has.MTU {
		return g, false, fault.New(fault.Conflict,
			"Aeron clients see recording %d with term length %d and MTU %d, and others would change its positions; "+
				"replay it into a new recording, and expose that", r.ID, has.TermLength, has.MTU)
	}
	return has, true, nil
}

// WithRoomFor returns a geometry that takes a message of some length. It lengthens the term, unless that was asked for.
func WithRoomFor(length int, g catalog.Geometry, request api.Expose) (catalog.Geometry, error) {
	if length > maxAeronMessage {
		return g, fault.New(fault.TooLarge, "the recording has a message of %d bytes, and Aeron has none over %d; "+
			"purge the segments up to it, or replay the others into a new recording", length, maxAeronMessage)
	}
	for int(g.TermLength)/8 < length {
		g.TermLength *= 2
	}
	if request.TermLength != 0 && g.TermLength != request.TermLength {
		return g, fault.New(fault.TooLarge,
			"the recording has a message of %d bytes, which needs a term length of %d; give that or more, or none",
			length, g.TermLength)
	}
	return g, nil
}

// Exposed returns the Aeron entry of a recording that has been counted up to end, with a mark for each segment.
// found is false if the recording now starts where there is none.
func Exposed(
	r *catalog.Recording, g catalog.Geometry, marks []catalog.Mark, end catalog.Mark,
) (entry catalog.Aeron, found bool) {
	marks = append(slices.Clip(marks), end)
	floor := slices.IndexFunc(marks, func(m catalog.Mark) bool { return m.Position == r.Start })
	if floor < 0 {
		return entry, false
	}
	channel := "aeron:udp?alias=" + aliasOf(r.Channel)
	return catalog.Aeron{
		Geometry: g, Channel: channel, OriginalChannel: channel,
		Floor: marks[floor], Tail: end, Marks: catalog.WithMarks(nil, marks[floor:len(marks)-1]...),
	}, true
}

// aliasOf replaces what a channel's URI cannot hold, since it has no escapes and is ASCII.
func aliasOf(name string) string {
	const longest = 1000
	alias := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' || r == '|' {
			return '_'
		}
		return r
	}, name)
	return alias[:min(len(alias), longest)]
}
