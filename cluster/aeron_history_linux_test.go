package cluster

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// history does things to one recording at random, and knows which frames it must then have.
type history struct {
	*tape
	stopped bool
}

func TestNoSeriesOfOperationsMovesAFrame(t *testing.T) {
	t.Parallel()
	for seed := range catalog.SessionID(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 1)
			h := &history{tape: r.join(r.subscribe(1, nil), seed, 4096)}
			for range 60 {
				what := h.step()
				t.Log(what, h.end)
				h.check(r, h.id)
			}
			to := newRig(t, 1)
			options := client.ReplicateOptions{Source: []string{r.nodes[0].config.Listen}, Recording: h.id}
			h.check(to, must(to.client.Replicate(r.ctx, options)).ID)
		})
	}
}

func TestARecordingThatRetentionEmptiesGoesOnFromItsPadding(t *testing.T) {
	t.Parallel()
	r, to := newRig(t, 1), newRig(t, 1)
	h := &history{tape: r.join(r.subscribe(1, nil), 1, 4096).send(9000).pad()}
	must(r.client.SetRetention(r.ctx, h.id, client.Retention{MaxAge: time.Second}))
	r.await("retention", func() bool { return must(r.client.Describe(r.ctx, h.id)).Start > 0 })
	must(r.client.SetRetention(r.ctx, h.id, client.Retention{}))
	h.check(r, h.id)
	options := client.ReplicateOptions{Source: []string{r.nodes[0].config.Listen}, Recording: h.id}
	copied := must(to.client.Replicate(r.ctx, options)).ID
	h.check(to, copied)

	h.stop().join(r.subscribe(1, extending(h.id)), 2, h.end).send(h.end + 9000)
	h.check(r, h.id)
	equal(r, "the copy", must(to.client.Replicate(r.ctx, options)).ID, copied)
	h.check(to, copied)
}

func (h *history) step() (what string) {
	r, s := h.r, h.r.service()
	now := must(r.client.Describe(r.ctx, h.id))
	position := now.Start + client.Position(h.random.Uint64N(uint64(now.End-now.Start)+1))
	nextSegment := now.Aeron.Start - now.Aeron.Start%catalog.BytePosition(geometry.TermLength) + segment
	switch choice := h.random.IntN(16); {
	case choice == 0:
		must(r.client.DetachSegments(r.ctx, h.id, position))
		return "detach"
	case choice == 1 && now.DetachedFrom < now.Start:
		must(r.client.AttachSegments(r.ctx, h.id, nil))
		return "attach"
	case choice == 2 && nextSegment <= h.end:
		r.ok(s.DetachAeronSegments(r.ctx, admin, h.id, nextSegment))
		return "Aeron's detach"
	case choice == 3:
		must(s.AttachAeronSegments(r.ctx, admin, h.id))
		return "Aeron's attach"
	case choice == 4:
		must(s.DeleteDetachedAeron(r.ctx, admin, h.id))
		return "Aeron's delete"
	case h.stopped && choice < 7:
		h.cutAt(h.somewhere(now.Aeron.Start))
		must(s.TruncateAeron(r.ctx, admin, h.id, h.end))
		return "Aeron's truncate"
	case h.stopped && choice == 7:
		h.cutAt(must(r.client.Truncate(r.ctx, h.id, position)).Aeron.End)
		return "truncate"
	case h.stopped && choice == 8:
		r.nodes[0].kill()
		r.start(r.nodes[0])
		r.awaitHealthy()
		return "restart"
	case h.stopped:
		h.join(r.subscribe(1, extending(h.id)), 1, h.end)
		h.stopped = false
		return "extend"
	case choice < 8:
		h.stop()
		h.stopped = true
		return "stop"
	case choice < 10:
		h.writer = r.openWriter(r.nodes[0], h.id)
		return "takeover"
	case choice < 12 && h.end%catalog.BytePosition(geometry.TermLength) < 65000:
		h.pad()
		return "pad"
	}
	h.send(h.end + 1 + catalog.BytePosition(h.random.IntN(segment)))
	return "send"
}

// somewhere returns the position of a data frame from start on, or else start.
func (h *history) somewhere(start catalog.BytePosition) catalog.BytePosition {
	frames := h.between(start, h.end)
	if len(frames) == 0 {
		return start
	}
	return frames[h.random.IntN(len(frames))].at
}

// cutAt also forgets the message that a position cuts in two.
func (h *history) cutAt(end catalog.BytePosition) {
	h.end, h.frames = end, h.between(0, end)
	for len(h.frames) > 0 && h.frames[len(h.frames)-1].flags&frame.Last == 0 {
		h.frames = h.frames[:len(h.frames)-1]
	}
}

// check replays the recording, or a copy of it, from its start and from some frame.
func (h *history) check(r *rig, id catalog.RecordingID) {
	positions := must(r.service().AeronPositions(r.ctx, admin, id))
	equal(r, "the end", positions.End.Byte, h.end)
	if positions.Start == h.end {
		return
	}
	for _, from := range []catalog.BytePosition{positions.Start, h.somewhere(positions.Start)} {
		reader := r.openFrames(r.nodes[0], id, from, api.UntilPresentEnd)
		run, err := r.readUpTo(reader, layout.Endless)
		reader.Close()
		got, reached := dataFrames(run, from)
		if !errors.Is(err, io.EOF) || reached != h.end || !slices.Equal(got, h.between(from, h.end)) {
			r.Fatalf("the replay from %d has other frames, up to %d of %d: %v", from, reached, h.end, err)
		}
	}
}
