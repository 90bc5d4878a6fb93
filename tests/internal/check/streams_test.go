package check

import (
	"testing"
	"time"
)

// take notes that a recording of session 7 was said to cover a range.
func (h *History) take(at time.Duration, id Recording, start, end BytePosition) *Take {
	h.Takes = append(h.Takes, Take{
		Interval: during(at, at+1), Recording: id, Session: 7, Start: start, End: end, Final: at >= 100,
	})
	return &h.Takes[len(h.Takes)-1]
}

func (h *History) play(until BytePosition, numbers ...int) *Playback {
	p := Playback{Interval: during(40, 60), Recording: 5, Until: until, End: until, Outcome: OK}
	for _, number := range numbers {
		p.Seen = append(p.Seen, Message{7, number})
	}
	h.Playbacks = append(h.Playbacks, p)
	return &h.Playbacks[len(h.Playbacks)-1]
}

// streamed has a session of three messages, of which recording 5 has promised two.
func streamed() *History {
	h := sound()
	sent := []Framed{{Message{7, 0}, 64}, {Message{7, 1}, 128}, {Message{7, 2}, 192}}
	h.Streams = []Stream{{Session: 7, Sent: sent, Outcome: OK}}
	h.take(20, 5, 0, 128)
	return h
}

func TestAeronStreamsAreJudged(t *testing.T) {
	judgeEach(t, streamed, map[string]spoiling{
		"a whole recording":             {"", func(h *History) { h.play(128, 0, 1); h.take(100, 5, 0, 192) }},
		"two that meet":                 {"", func(h *History) { h.take(100, 5, 0, 128); h.take(100, 6, 128, 192) }},
		"an end that is noted as short": {"", func(h *History) { h.take(100, 5, 0, 128).Short = true }},
		"a replay that breaks off":      {"", func(h *History) { h.play(128, 0).Outcome = Unavailable }},
		"a position that falls with a loss": {"", func(h *History) {
			h.harm(30, LosesUnsynced, "n1", "n2")
			h.Losses = []Loss{{Interval: during(50, 51), Channel: "orders", Recording: 5}}
			h.take(60, 5, 0, 64)
		}},

		"a position that falls":        {LostMessage, func(h *History) { h.take(60, 5, 0, 64) }},
		"a short end":                  {LostMessage, func(h *History) { h.take(100, 5, 0, 128) }},
		"a gap":                        {LostMessage, func(h *History) { h.take(100, 5, 0, 128); h.take(100, 6, 192, 192) }},
		"a replay that ends early":     {LostMessage, func(h *History) { h.play(128, 0) }},
		"a replay that ends elsewhere": {LostMessage, func(h *History) { h.play(128, 0, 1).End = 160 }},
		"an overlap":                   {Repeated, func(h *History) { h.take(100, 5, 0, 128); h.take(100, 6, 64, 192) }},
		"a start that moves":           {Moved, func(h *History) { h.take(60, 5, 64, 128) }},
		"a skipped message":            {Reordered, func(h *History) { h.play(192, 0, 2).Outcome = Unavailable }},
		"a repeated message":           {Reordered, func(h *History) { h.play(128, 0, 0, 1) }},
		"a message beyond the length":  {Reordered, func(h *History) { h.play(128, 0, 1, 2) }},
		"a garbled message":            {Uncommitted, func(h *History) { h.play(128, 0, 1).Garbled = true }},
		"a refused replay":             {Causeless, func(h *History) { h.play(128).Outcome = Forbidden }},
	})
}
