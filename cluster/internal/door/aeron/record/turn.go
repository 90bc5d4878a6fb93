package record

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// standstill is how long a recording must lag behind its publisher before a second member that hears it steps in.
const standstill = 300 * time.Millisecond

// awaitTurn returns nil once this member may claim the recording. A claim is always safe, but it fences whoever is
// receiving, and two members must not keep taking a recording from each other.
func (st *stream) awaitTurn(ctx context.Context) error {
	in := st.inlet
	hasJustJoined := st.image != nil && !st.started && st.image.JoinPosition() == st.joinedAt()
	switch {
	case in.subscription.isDynamic() && st.started:
		return st.recorder.confirmLeading(ctx)
	case in.subscription.isDynamic() || hasJustJoined:
		return nil
	case st.fenced:
		if _, err := in.ownEndpoint(ctx); errors.Is(err, fault.WrongTarget) {
			in.yield() // the name has moved to another member
			return err
		}
		return st.standBy(ctx)
	case in.isEveryones() && st.claim == 0:
		return st.standBy(ctx)
	}
	return nil
}

// joinedAt is where the recording's newest publisher began, or -1 if it is gone.
func (st *stream) joinedAt() catalog.BytePosition {
	r, err := st.service.Store.Applied().Recording(st.recording)
	if err != nil {
		return -1
	}
	return r.Aeron.Joined
}

// standBy returns nil once the publisher sends this member something that no other member is storing.
func (st *stream) standBy(ctx context.Context) error {
	end, err := st.committedEnd(ctx)
	for err == nil {
		if err := st.receiveFrom(end); err != nil {
			return err
		}
		for {
			// Frames, a gap and the end of the stream all show that the publisher sends here.
			_, err := st.image.Read(ctx)
			if !errors.Is(err, udp.ErrSilent) || !st.inlet.isEveryones() {
				break
			}
		}
		if !wait.Sleep(ctx, standstill) {
			return context.Cause(ctx)
		}
		before := end
		if end, err = st.committedEnd(ctx); err == nil && end == before {
			return nil
		}
	}
	return err
}

func (st *stream) committedEnd(ctx context.Context) (catalog.BytePosition, error) {
	positions, err := st.service.AeronPositions(ctx, st.recorder.self(), st.recording)
	return positions.End.Byte, err
}
