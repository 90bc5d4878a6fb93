package service

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// maxRuns bounds the answer to an upload. Only other producers' messages in between start a new run.
const maxRuns = 1 << 16

// UploadRequest says where a caller's messages go.
type UploadRequest struct {
	Name client.Name
	// Producer, if set, makes a retry safe. First is then the number of the input's first message.
	Producer string
	First    batch.Sequence
}

// Uploaded is what became of an upload's messages.
type Uploaded struct {
	Recording catalog.RecordingID `json:"recording"`
	// Count is how many messages the input held. The first Duplicates of them were stored already.
	Count      uint64 `json:"count"`
	Duplicates uint64 `json:"duplicates"`
	// Positions are those of the input's last messages: all of them, but for duplicates so old that
	// their places are no longer remembered.
	Positions []api.Run `json:"positions"`
	// Next is the number of a named producer's next new message.
	Next *batch.Sequence `json:"next,omitempty"`
}

// Upload publishes one input for a caller that cannot resend after a failover by itself.
type Upload struct {
	own       *client.Client
	caller    access.Caller
	request   UploadRequest
	recording model.Recording
	publisher *client.Publisher
	result    Uploaded

	overlap uint64        // how many numbers from the request's first on were stored before it
	check   *resume.Check // compares the input with those; nil without a producer
	earlier runs          // where the last of those lie

	fresh     runs // written by the publisher's goroutine until the publisher is closed
	scattered atomic.Bool
}

// OpenUpload claims the producer's name, which fences an earlier try that is still on its way. The
// caller must then call Send. Any member answers.
func (s *Service) OpenUpload(ctx context.Context, caller Caller, request UploadRequest) (*Upload, error) {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return nil, err
	}
	ctx = peer.OnBehalfOf(ctx, caller.Caller)
	recording, err := s.Own.FindNewestDay(ctx, request.Name)
	if err != nil {
		return nil, err
	}
	if err := s.permit(ctx, caller, access.Write, onRecording(recording.ID)); err != nil {
		return nil, err
	}
	u := &Upload{own: s.Own, caller: caller.Caller, request: request, recording: recording}
	options := client.PublisherOptions{Name: request.Producer, OnAck: u.noteAcknowledged}
	u.publisher, err = s.Own.Publisher(ctx, recording.ID, options)
	if err != nil {
		return nil, err
	}
	if request.Producer == "" {
		return u, nil
	}
	if err := s.findOverlap(ctx, u); err != nil {
		_ = u.publisher.Close(ctx) // it has sent nothing
		return nil, err
	}
	return u, nil
}

func (u *Upload) noteAcknowledged(first batch.Position, count int) {
	u.fresh = u.fresh.with(api.Run{First: first, Count: uint64(count)})
	u.scattered.Store(len(u.fresh) > maxRuns)
}

// findOverlap works out which of a named producer's numbers in the upload are stored already, and where.
func (s *Service) findOverlap(ctx context.Context, u *Upload) (err error) {
	producer, first, next := u.request.Producer, u.request.First, u.publisher.Next()
	if first > next {
		return fault.New(fault.Conflict,
			"first=%d would leave a gap: the next number of producer %q is %d; send from there", first, producer, next)
	}
	u.overlap = uint64(next - first)
	var searchFrom batch.Position
	if u.overlap > 0 {
		query := api.FindStored{Recording: u.recording.ID, Producer: producer, From: first, Until: next}
		u.earlier, err = epoch.AskLeader(ctx, s.Leadership, s.Calls.Stored, query)
		if err != nil {
			return err
		}
		if u.earlier.count() == u.overlap {
			searchFrom = u.earlier[0].First // which spares a search of the whole recording
		} else {
			searchFrom = s.startOfSearch(u.recording.ChainID(), producer, first)
		}
	}
	u.check = resume.NewCheck(resume.NewReader(s.Own, u.recording.ID, producer, searchFrom), first)
	return nil
}

// Limit is that on one message of the recording.
func (u *Upload) Limit() format.Limit {
	return format.Limit{Bytes: u.publisher.MaxMessageSize(), Advice: u.publisher.SizeAdvice()}
}

// Flush waits until all that was sent so far is acknowledged. An input may call it to bound its memory.
func (u *Upload) Flush(ctx context.Context) error { return u.publisher.Flush(ctx) }

// Send publishes the input, waits until it is acknowledged, and ends the upload. After an error, Stored
// says how far it got.
func (u *Upload) Send(ctx context.Context, input resume.Input) (Uploaded, error) {
	ctx = peer.OnBehalfOf(ctx, u.caller)
	defer u.check.Close()
	err := u.sendUnlessRetryElsewhere(ctx, input)
	// What became of the earlier messages matters more than what was wrong with a later one.
	if unsettled := u.publisher.Close(ctx); unsettled != nil {
		err = unsettled
	}
	if err != nil {
		return Uploaded{}, err
	}

	notInTheInput := u.overlap - u.result.Duplicates
	u.result.Recording = u.recording.ID
	u.result.Positions = runs{}.with(u.earlier.withoutLast(notInTheInput)...).with(u.fresh...)
	if u.request.Producer != "" {
		u.result.Next = new(u.publisher.Next())
	}
	return u.result, nil
}

// Stored is how many messages from the start of the input are known to be stored, once Send has returned.
func (u *Upload) Stored() uint64 {
	if u.check.Conclusive() != nil {
		return 0 // other messages may have had those numbers
	}
	return u.result.Duplicates + u.fresh.count()
}

func (u *Upload) send(ctx context.Context, input resume.Input) error {
	for !u.scattered.Load() {
		message, err := input.Next()
		if errors.Is(err, io.EOF) {
			return u.check.Conclusive()
		}
		if err != nil {
			return err
		}
		if err := u.sendOrSkip(ctx, message); err != nil {
			return err
		}
		u.result.Count++
	}
	return fault.New(fault.TooLarge, "the messages lie in over %d ranges of positions, too many for one answer; "+
		"send the rest in another request", maxRuns)
}

func (u *Upload) sendOrSkip(ctx context.Context, message []byte) error {
	if u.result.Count < u.overlap {
		if err := u.check.Skip(ctx, message); err != nil {
			return err
		}
		u.result.Duplicates++
		return nil
	}
	if err := u.check.Conclusive(); err != nil {
		return err
	}
	_, err := u.publisher.PublishAsync(ctx, message)
	return err
}
