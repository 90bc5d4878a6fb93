package client

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

var errConsumerClosed = fault.New(fault.Invalid, "the consumer is closed; open it again")

// tenure is one process's hold on a consumer. It commits, and finds out when another process has taken over.
type tenure struct {
	client *Client
	// life ends, with the reason as its cause, when the consumer is fenced or closed.
	life     context.Context
	end      context.CancelCauseFunc
	watching sync.WaitGroup

	turn   wait.Turn // one request at a time, so that commits arrive in order
	opened atomic.Pointer[api.OpenedConsumer]
	asked  atomic.Int64 // when a request last began, in Unix nanoseconds

	// last ends once the leader has said that the channel goes on in another recording than this generation's.
	last      context.Context
	supersede context.CancelFunc
}

func (t *tenure) begin(opened api.OpenedConsumer) {
	t.last, t.supersede = context.WithCancel(context.Background())
	t.hear(opened)
	t.asked.Store(time.Now().UnixNano())
}

// hear takes in the leader's answer. Once the tenure is watched, it is for whoever has the turn.
func (t *tenure) hear(answer api.OpenedConsumer) {
	t.opened.Store(&answer)
	if answer.ReopenAt != nil {
		t.supersede()
	}
}

// present is the leader's last answer.
func (t *tenure) present() api.OpenedConsumer { return *t.opened.Load() }

// watch keeps asking the leader while there are no commits. It takes only the values of ctx.
func (t *tenure) watch(ctx context.Context) {
	t.life, t.end = context.WithCancelCause(context.WithoutCancel(ctx))
	t.watching.Go(func() {
		for wait.Sleep(t.life, t.untilBeat()) {
			if t.untilBeat() <= 0 {
				t.beat()
			}
		}
	})
}

// untilBeat is never more than a beat, whatever is done to the wall clock.
func (t *tenure) untilBeat() time.Duration {
	silence := time.Since(time.Unix(0, t.asked.Load()))
	if silence < 0 {
		return 0
	}
	return api.ConsumerBeat - silence
}

// beat ignores any failure but being fenced. The reader and the next commit report those that last.
func (t *tenure) beat() {
	t.asked.Store(time.Now().UnixNano())
	asked := t.present()
	request := api.CommitConsumer{Name: asked.Name, Generation: asked.Generation}
	answer, err := t.client.commitConsumer(t.life, request)
	if !t.turn.Take(t.life) {
		return
	}
	defer t.turn.Release()
	switch present := t.present(); {
	case present.Generation != asked.Generation: // this process has begun another meanwhile
	case errors.Is(err, ErrFenced):
		t.end(err)
	case err == nil && answer.ReopenAt != nil:
		present.ReopenAt = answer.ReopenAt // its cursor may be older than a commit's
		t.hear(present)
	}
}

func (t *tenure) commit(ctx context.Context, cursor Cursor) error {
	if !t.turn.Take(ctx) {
		return context.Cause(ctx)
	}
	defer t.turn.Release()
	if t.life.Err() != nil {
		return context.Cause(t.life)
	}
	present := t.present()
	if cursor.Position <= present.Position {
		return nil
	}
	t.asked.Store(time.Now().UnixNano())
	request := api.CommitConsumer{Name: present.Name, Generation: present.Generation, Place: api.PlaceOf(&cursor)}
	saved, err := t.client.commitConsumer(ctx, request)
	switch {
	case errors.Is(err, ErrFenced):
		t.end(err)
	case err == nil:
		t.hear(saved)
	}
	return err
}

// close tells the leader, if it answers at once. Otherwise it notices the silence.
func (t *tenure) close() {
	const patience = time.Second / 2
	wasOpen := t.life.Err() == nil
	t.end(errConsumerClosed)
	t.watching.Wait()
	to := t.client.directory.current()
	if !wasOpen || to.Address == "" || to.stay.duty != inCharge {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.life), patience)
	defer cancel()
	present := t.present()
	request := api.CommitConsumer{Name: present.Name, Generation: present.Generation, Close: true}
	_, _ = transport.Call[api.OpenedConsumer](ctx, t.client.dialer, to.Target, http.MethodPost,
		api.CommitConsumerPath, request)
}
