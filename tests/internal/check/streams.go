package check

import (
	"cmp"
	"slices"
)

// This file has the rules for Aeron. Its publishers get no acknowledgements. The promise is the recording position.

// BytePosition is an offset in an Aeron stream.
type BytePosition int64

// Stream is one session of an Aeron publisher. With the outcome OK, all was sent and its receiver has left.
type Stream struct {
	Interval
	// Session is also the publisher in its messages.
	Session int
	Sent    []Framed
	Outcome Outcome
	Error   string `json:",omitempty"`
}

// Framed is a message, and the position after it.
type Framed struct {
	Message
	End BytePosition
}

// Take is what an answer said of an Aeron recording.
type Take struct {
	Interval
	Recording  Recording
	Session    int
	Start, End BytePosition
	// Short means that the recording notes that it stops before its stream did.
	Short bool `json:",omitempty"`
	// Final marks the one listing that is made once all is healed and every stream has ended.
	Final bool `json:",omitempty"`
}

// Playback is one replay of an Aeron recording from its start.
type Playback struct {
	Interval
	Recording Recording
	// Through is the door or the copy that served it.
	Through string
	// Until is the position that was asked for, and End where an Aeron replay has ended.
	Until, End BytePosition
	Seen       []Message
	Garbled    bool `json:",omitempty"`
	// Final marks those that must succeed.
	Final   bool `json:",omitempty"`
	Outcome Outcome
	Error   string `json:",omitempty"`
}

func (h *History) checkStreams(v *verdict) {
	takes := map[Recording][]Take{}
	for _, take := range h.Takes {
		takes[take.Recording] = append(takes[take.Recording], take)
	}
	for _, ofOne := range takes {
		h.checkPositionStays(ofOne, v)
	}
	for _, p := range h.Playbacks {
		h.checkPlayback(p, takes[p.Recording][0], v)
	}
	if slices.ContainsFunc(h.Takes, func(t Take) bool { return t.Final }) {
		for _, stream := range h.Streams {
			h.checkNoSilentGap(stream, v)
		}
	}
}

// lostIn reports whether a loss of what a recording had promised may have been accepted in the interval.
func (h *History) lostIn(id Recording, during Interval) bool {
	return slices.ContainsFunc(h.Losses, func(l Loss) bool {
		return l.Recording == id && during.Call <= l.Return && l.Call <= during.Return
	})
}

func (h *History) checkPositionStays(takes []Take, v *verdict) {
	for _, later := range takes {
		if first := takes[0]; later.Session != first.Session || later.Start != first.Start {
			v.add(Moved, "an Aeron recording was %+v, and then %+v", first, later)
		}
		for _, before := range takes {
			fell := before.Return < later.Call && later.End < before.End
			if fell && !h.lostIn(later.Recording, Interval{before.Call, later.Return}) {
				v.add(LostMessage, "the position of Aeron recording %d fell from %d to %d after %v",
					later.Recording, before.End, later.End, later.Call)
				return
			}
		}
	}
}

// checkPlayback insists on a run of what was published, with no gap, from the recording's start.
func (h *History) checkPlayback(p Playback, recording Take, v *verdict) {
	var due []Framed
	for _, stream := range filter(h.Streams, func(s Stream) bool { return s.Session == recording.Session }) {
		due = filter(stream.Sent, func(f Framed) bool { return recording.Start < f.End && f.End <= p.Until })
	}
	if p.Garbled {
		v.add(Uncommitted, "%s gave a message of Aeron recording %d that nobody sent", p.Through, p.Recording)
	}
	for i, seen := range p.Seen {
		if i >= len(due) || seen != due[i].Message {
			v.add(Reordered, "%s gave %v as message %d of Aeron recording %d, which has %d from %d to %d",
				p.Through, seen, i, p.Recording, len(due), recording.Start, p.Until)
			return
		}
	}
	whole := len(p.Seen) == len(due) && cmp.Or(p.End, p.Until) == p.Until
	switch {
	case p.Outcome == OK && !whole && !h.lostIn(p.Recording, p.Interval):
		v.add(LostMessage, "%s has ended Aeron recording %d at %d with %d messages after %v, and not at %d with %d",
			p.Through, p.Recording, p.End, len(p.Seen), p.Call, p.Until, len(due))
	case p.Outcome != OK && p.Final:
		v.add(Disagreement, "%s cannot serve Aeron recording %d: %s", p.Through, p.Recording, p.Error)
	case p.Outcome != OK && p.Outcome != Unavailable:
		v.add(Causeless, "a replay of Aeron recording %d got the error %q: %s", p.Recording, p.Outcome, p.Error)
	}
}

// checkNoSilentGap insists that a stream's recordings hold each of its bytes once, or say that they do not.
func (h *History) checkNoSilentGap(stream Stream, v *verdict) {
	recordings := filter(h.Takes, func(t Take) bool { return t.Final && t.Session == stream.Session })
	slices.SortFunc(recordings, func(a, b Take) int { return cmp.Compare(a.Recording, b.Recording) })
	reached, reported := BytePosition(0), false
	for _, r := range recordings {
		switch {
		case r.Start < reached:
			v.add(Repeated, "Aeron recording %d begins at %d, and an earlier one ends at %d",
				r.Recording, r.Start, reached)
		case r.Start > reached && !reported:
			v.add(LostMessage, "no Aeron recording has %d..%d of session %d, and no loss is noted",
				reached, r.Start, stream.Session)
		}
		reached, reported = r.End, r.Short || h.lostIn(r.Recording, Interval{0, Never})
	}
	// A switch stops the recording, as an operator would.
	if stream.Outcome != OK || h.switchedIn(stream.Interval) || len(stream.Sent) == 0 || reported {
		return
	}
	if end := stream.Sent[len(stream.Sent)-1].End; reached < end {
		v.add(LostMessage, "session %d has ended at %d and its recordings at %d, and no loss is noted",
			stream.Session, end, reached)
	}
}
