package service

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
)

// A producer counts from 0 in each chain, and a channel's name means its newest one. So if the
// channel has gone on in a new recording, the retry of a producer's first upload looks just like its
// first upload to the new one. Only the messages can tell the two apart.

// sendUnlessRetryElsewhere refuses an input that repeats what the producer first stored in the
// channel's recording before. Such an input is refused rather than taken for a duplicate, since a new
// recording may rightly begin with the same messages.
func (u *Upload) sendUnlessRetryElsewhere(ctx context.Context, input resume.Input) error {
	id, _ := u.request.Name.ID() // the name has been found, so it is valid
	firstByName := id == 0 && u.request.Producer != "" && u.publisher.Next() == 0
	if !firstByName {
		return u.send(ctx, input)
	}
	before, found, err := u.firstMessageBefore(ctx)
	if err != nil {
		return err
	}
	if !found {
		return u.send(ctx, input)
	}

	openStored := func() *resume.Reader {
		return resume.NewReader(u.own, before.recording, u.request.Producer, before.position)
	}
	tally, err := resume.CompareAll(ctx, openStored(), input)
	if err != nil {
		return err
	}
	neverDiffered := tally.InputEnded || tally.StoredEnded
	mayBeRetry := tally.Same > 0 && neverDiffered || tally.Purged > 0
	if mayBeRetry {
		return fault.New(fault.Conflict,
			"channel %q has gone on in recording %d, and this input begins as producer %q began in recording %d; "+
				"if it is a retry, %s stored there, and if it is new, send it to recording %[2]d by id",
			u.recording.Channel, u.recording.ID, u.request.Producer, before.recording,
			english.Plural(int(tally.Same+tally.Purged), "message is", "messages are"))
	}
	stored := openStored()
	defer stored.Close()
	return u.send(ctx, tally.Rewind(ctx, stored, input))
}

// place is where a message lies.
type place struct {
	recording catalog.RecordingID
	position  batch.Position
}

// firstMessageBefore finds the producer's message 0 in the newest other recording of the channel that
// it has written to, unless that message has been purged.
func (u *Upload) firstMessageBefore(ctx context.Context) (at place, found bool, err error) {
	filter := client.Filter{Channel: u.recording.Channel, Stream: &u.recording.Stream}
	filter.NewestDays = u.recording.Chain != 0 // a leader of a release without days would refuse it
	recordings, err := u.own.List(ctx, filter)
	if err != nil {
		return place{}, false, err
	}
	for _, r := range slices.Backward(recordings) {
		// Numbers go on from day to day, and a chain's newest day has all its names.
		if r.ChainID() == u.recording.ChainID() || r.Next != 0 {
			continue
		}
		if err := u.checkNotReleasedIn(ctx, r); err != nil {
			return place{}, false, err
		}
		if !slices.Contains(r.ProducerNames, u.request.Producer) {
			continue
		}
		stored := resume.NewReader(u.own, r.ID, u.request.Producer, 0)
		oldest, err := stored.Next(ctx)
		stored.Close()
		onlyClaimed := errors.Is(err, io.EOF)
		purgedSince := errors.Is(err, fault.NotFound) || errors.Is(err, fault.Purged)
		if onlyClaimed || purgedSince {
			continue
		}
		if err != nil {
			return place{}, false, err
		}
		return place{recording: r.ID, position: oldest.Position}, oldest.Sequence == 0, nil
	}
	return place{}, false, nil
}

// checkNotReleasedIn refuses an upload that may be a retry of one to a recording that has released its
// producer's name, where nothing says any more which messages were that producer's.
func (u *Upload) checkNotReleasedIn(ctx context.Context, earlier client.Recording) error {
	if earlier.ReleasedNames == 0 {
		return nil
	}
	released, err := u.own.ProducerReleased(ctx, earlier.ID, u.request.Producer)
	if !released {
		return err
	}
	return fault.New(fault.Conflict,
		"channel %q has gone on in recording %d, and recording %d has released the producer name %q, "+
			"so a retry cannot be told from new input; if it is new, send it to recording %[2]d by id",
		u.recording.Channel, u.recording.ID, earlier.ID, u.request.Producer)
}
