package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func fresh(t *testing.T, messages ...string) (*client.Client, client.RecordingID) {
	c, id := recordingOf(t.Name(), messages...)
	t.Cleanup(c.Close)
	return c, id
}

func publisherOf(
	t *testing.T, c *client.Client, id client.RecordingID, options client.PublisherOptions,
) *client.Publisher {
	publisher := must(c.Publisher(t.Context(), id, options))
	t.Cleanup(func() { _ = publisher.Close(t.Context()) })
	return publisher
}

func readAll(t *testing.T, c *client.Client, id client.RecordingID, options client.ReplayOptions) (messages []string) {
	reader := must(c.Replay(t.Context(), id, options))
	defer reader.Close()
	for message, err := range reader.Messages(t.Context()) {
		messages = append(messages, string(must(message, err).Data))
	}
	return messages
}

func wantStored(t *testing.T, c *client.Client, id client.RecordingID, want ...string) {
	t.Helper()
	if got := readAll(t, c, id, client.ReplayOptions{}); !slices.Equal(got, want) {
		t.Errorf("the recording holds %.40q, want %.40q", got, want)
	}
}

func wantRefusal(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("got %v, want a refusal of the kind %v", err, kind)
	}
}

func wantRefusalAt(t *testing.T, err, kind error, position client.Position) {
	t.Helper()
	wantRefusal(t, err, kind)
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Position == nil || *refusal.Position != position {
		t.Errorf("%v does not carry position %d", err, position)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestNewRefusesWhatIsNoAddress(t *testing.T) {
	for _, bad := range [][]string{nil, {""}, {"127.0.0.1"}, {"127.0.0.1:"}, {"http://127.0.0.1:1"}, {"127.0.0.1:1", "n2"}} {
		wantRefusal(t, errorOf(client.New(bad, client.Options{})), client.ErrInvalid)
	}
}

func TestPayloadsComeBackByteForByteUpToTheLimit(t *testing.T) {
	want := []string{"", "\x00\xff\r\n", "\ufeffbom", strings.Repeat("x", maxMessageSize), ""}
	c, id := fresh(t)
	publisher := publisherOf(t, c, id, client.PublisherOptions{})
	wantRefusal(t, errorOf(publisher.Publish(t.Context(), make([]byte, maxMessageSize+1))), client.ErrTooLarge)
	var reused []byte
	for _, message := range want {
		reused = append(reused[:0], message...)
		must(publisher.PublishAsync(t.Context(), reused))
		clear(reused)
	}
	must(0, publisher.Flush(t.Context()))
	wantStored(t, c, id, want...)
}

func TestConcurrentCallersEachGetTheirOwnPositions(t *testing.T) {
	const callers, each = 8, 500
	c, id := fresh(t)
	var acked client.Position
	publisher := publisherOf(t, c, id, client.PublisherOptions{OnAck: func(first client.Position, count int) {
		if first != acked {
			t.Errorf("OnAck went from %d to %d", acked, first)
		}
		acked = first + client.Position(count)
	}})
	want := make([]string, callers*each)
	var calling sync.WaitGroup
	for caller := range callers {
		calling.Go(func() {
			var receipts []client.Receipt
			for i := range each {
				receipts = append(receipts, must(publisher.PublishAsync(t.Context(), fmt.Append(nil, caller, i))))
			}
			var positions []client.Position
			for i, receipt := range receipts {
				positions = append(positions, must(receipt.Wait(t.Context())))
				want[positions[i]] = fmt.Sprint(caller, i)
			}
			if !slices.IsSorted(positions) {
				t.Errorf("caller %d's messages were reordered", caller)
			}
		})
	}
	calling.Wait()
	if acked != callers*each {
		t.Errorf("OnAck reached %d", acked)
	}
	wantStored(t, c, id, want...)
}

func TestEveryRangeReadsExactlyItsMessages(t *testing.T) {
	all := strings.Split("abcdefghij", "")
	c, id := fresh(t)
	publisher := publisherOf(t, c, id, client.PublisherOptions{})
	for _, message := range all {
		must(publisher.PublishAsync(t.Context(), []byte(message))) // so that ranges end inside batches
	}
	must(0, publisher.Flush(t.Context()))
	for from := range len(all) + 1 {
		for length := range len(all) + 2 - from {
			got := readAll(t, c, id, client.ReplayOptions{
				From:   &client.Cursor{Position: client.Position(from)},
				Length: new(uint64(length)),
			})
			if want := all[from:min(from+length, len(all))]; !slices.Equal(got, want) {
				t.Errorf("%d from %d gave %q", length, from, got)
			}
		}
	}
	wantRefusalAt(t, errorOf(c.Replay(t.Context(), id, client.ReplayOptions{From: &client.Cursor{Position: 11}})),
		client.ErrOutOfRange, 10)
}

func TestWhatDoesNotExistIsNotFound(t *testing.T) {
	c, id := fresh(t)
	ctx, missing := t.Context(), client.RecordingID(1<<40)
	for _, err := range []error{
		errorOf(c.Describe(ctx, missing)), errorOf(c.Stop(ctx, missing)), c.Purge(ctx, missing),
		errorOf(c.Publisher(ctx, missing, client.PublisherOptions{})),
		errorOf(c.Replay(ctx, missing, client.ReplayOptions{})),
		errorOf(c.Replay(ctx, id, client.ReplayOptions{Member: "n9"})),
		errorOf(c.ReplayChannel(ctx, "nonesuch", client.ReplayOptions{})),
		errorOf(c.Newest(ctx, client.Filter{Channel: "nonesuch"})),
	} {
		wantRefusal(t, err, client.ErrNotFound)
	}
}

func TestStartReturnsTheActiveRecordingIfItWillDo(t *testing.T) {
	c, id := fresh(t)
	ctx := t.Context()
	if again := must(c.Start(ctx, t.Name(), 1, client.StartOptions{})); again.ID != id {
		t.Errorf("got recording %d, want %d", again.ID, id)
	}
	wantRefusal(t, errorOf(c.Start(ctx, t.Name(), 1, client.StartOptions{Exclusive: true})), client.ErrConflict)
	wantRefusal(t, errorOf(c.Start(ctx, t.Name(), 1, client.StartOptions{SyncLevel: 1})), client.ErrConflict)
	wantRefusal(t, errorOf(c.Start(ctx, t.Name(), 2, client.StartOptions{SyncLevel: 3})), client.ErrInvalid)
	wantRefusal(t, errorOf(c.Start(ctx, "\xff", 1, client.StartOptions{})), client.ErrInvalid)
	wantRefusal(t, errorOf(c.Start(ctx, "", 1, client.StartOptions{})), client.ErrInvalid)
}

func TestANewHolderOfANameFencesTheOldAndNumbersOn(t *testing.T) {
	c, id := fresh(t)
	ctx, named := t.Context(), client.PublisherOptions{Name: "gateway"}
	former := publisherOf(t, c, id, named)
	must(former.Publish(ctx, []byte("a")))
	holder := publisherOf(t, c, id, named)
	if next := holder.Next(); next != 1 {
		t.Errorf("the new holder goes on from %d", next)
	}
	wantRefusal(t, errorOf(former.Publish(ctx, []byte("stale"))), client.ErrFenced)
	must(holder.Publish(ctx, []byte("b")))
	wantStored(t, c, id, "a", "b")

	reader := must(c.Replay(ctx, id, client.ReplayOptions{From: &client.Cursor{Position: 1}}))
	defer reader.Close()
	if message := must(reader.Next(ctx)); message.Producer != "gateway" || message.Sequence != 1 {
		t.Errorf("got %+v", message)
	}
}

func TestAnExpectedPositionKeepsOtherProducersOut(t *testing.T) {
	c, id := fresh(t, "a")
	publisher := publisherOf(t, c, id, client.PublisherOptions{Expect: new(client.Position(1))})
	must(publisher.Publish(t.Context(), []byte("b")))
	publish(c, id, "c")
	wantRefusalAt(t, errorOf(publisher.Publish(t.Context(), []byte("late"))), client.ErrConflict, 3)
	wantRefusal(t, publisher.Flush(t.Context()), client.ErrConflict)
	wantStored(t, c, id, "a", "b", "c")
}

func TestACursorNeverResumesInAnotherHistory(t *testing.T) {
	c, id := fresh(t, "a", "b", "c")
	ctx := t.Context()
	reader := must(c.Replay(ctx, id, client.ReplayOptions{Length: new(uint64(2))}))
	defer reader.Close()
	must(reader.Next(ctx))
	must(reader.Next(ctx))
	if _, err := reader.Next(ctx); !errors.Is(err, io.EOF) {
		t.Errorf("after the range: %v", err)
	}
	resume := client.ReplayOptions{From: new(reader.Cursor())}
	if got := readAll(t, c, id, resume); !slices.Equal(got, []string{"c"}) {
		t.Errorf("resuming gave %q", got)
	}

	must(c.Stop(ctx, id))
	must(c.Truncate(ctx, id, 1))
	must(c.Extend(ctx, id))
	publish(c, id, "B", "C")
	wantRefusalAt(t, errorOf(c.Replay(ctx, id, resume)), client.ErrTruncated, 1)
}

func TestAReaderGoesOnAfterAContextEnds(t *testing.T) {
	c, id := fresh(t)
	opening, opened := context.WithCancel(t.Context())
	reader := must(c.Replay(opening, id, client.ReplayOptions{Follow: true}))
	defer reader.Close()
	opened()
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := reader.Next(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with nothing to read: %v", err)
	}
	publish(c, id, "a")
	if message := must(reader.Next(t.Context())); string(message.Data) != "a" {
		t.Errorf("got %+v", message)
	}
}

func TestAClosedPublisherOrClientRefuses(t *testing.T) {
	c, id := fresh(t)
	ctx := t.Context()
	publisher := publisherOf(t, c, id, client.PublisherOptions{})
	must(publisher.PublishAsync(ctx, []byte("a")))
	must(0, publisher.Close(ctx))
	must(0, publisher.Close(ctx))
	wantRefusal(t, errorOf(publisher.Publish(ctx, []byte("late"))), client.ErrInvalid)
	wantStored(t, c, id, "a")
	c.Close()
	wantRefusal(t, errorOf(c.Status(ctx)), client.ErrInvalid)
}

func TestACallWhoseContextHasEndedChangesNothing(t *testing.T) {
	c, id := fresh(t)
	publisher := publisherOf(t, c, id, client.PublisherOptions{})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantRefusal(t, errorOf(publisher.Publish(ended, []byte("never"))), context.Canceled)
	wantRefusal(t, errorOf(c.Stop(ended, id)), context.Canceled)
	must(publisher.Publish(t.Context(), []byte("a")))
	wantStored(t, c, id, "a")
}

func TestPublishersAndReadersRideOutARestart(t *testing.T) {
	ctx, dir := t.Context(), must(os.MkdirTemp("", "tapedeck-")) // short enough for a socket's path
	defer os.RemoveAll(dir)
	own, stop := serve(dir)
	defer func() { must(0, stop()) }()
	c, impatient := must(client.New(own, client.Options{})), must(client.New(own,
		client.Options{Timeout: 100 * time.Millisecond}))
	defer c.Close()
	defer impatient.Close()
	id := must(c.Start(ctx, "orders", 1, client.StartOptions{})).ID
	publisher := publisherOf(t, c, id, client.PublisherOptions{})
	reader := must(c.Replay(ctx, id, client.ReplayOptions{Follow: true}))
	defer reader.Close()
	must(publisher.Publish(ctx, []byte("before")))

	must(0, stop())
	receipt := must(publisher.PublishAsync(ctx, []byte("meanwhile")))
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	if _, err := receipt.Wait(brief); !errors.Is(err, client.ErrOutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("giving up on a receipt: %v", err)
	}
	wantRefusal(t, errorOf(impatient.Stop(ctx, id)), client.ErrUnavailable)

	_, stop = serve(dir)
	if position := must(receipt.Wait(ctx)); position != 1 {
		t.Errorf("the message went to position %d", position)
	}
	for _, want := range []string{"before", "meanwhile"} {
		if message := must(reader.Next(ctx)); string(message.Data) != want {
			t.Errorf("read %q, want %q", message.Data, want)
		}
	}
}
