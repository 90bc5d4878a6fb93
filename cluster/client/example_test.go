package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Publish returns once a majority of the members holds the message.
func Example() {
	ctx := context.Background()
	c, err := client.New(addresses, client.Options{}) // such as []string{"10.0.0.1:7101", "10.0.0.2:7101"}
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	recording, err := c.Start(ctx, "orders", 1, client.StartOptions{})
	if err != nil {
		log.Fatal(err)
	}
	publisher, err := c.Publisher(ctx, recording.ID, client.PublisherOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close(ctx)

	for _, order := range []string{"buy 20 at 100.25", "sell 5 at 100.50"} {
		position, err := publisher.Publish(ctx, []byte(order))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(position, order)
	}
	if _, err := c.Stop(ctx, recording.ID); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 0 buy 20 at 100.25
	// 1 sell 5 at 100.50
}

// Publishing without waiting lets messages share batches, which is far faster.
func ExamplePublisher_PublishAsync() {
	ctx := context.Background()
	c, id := recordingOf("quotes")
	defer c.Close()
	publisher, err := c.Publisher(ctx, id, client.PublisherOptions{})
	if err != nil {
		log.Fatal(err)
	}

	var last client.Receipt
	for i := range 1000 {
		if last, err = publisher.PublishAsync(ctx, fmt.Appendf(nil, "quote %d", i)); err != nil {
			log.Fatal(err)
		}
	}
	// Close, like Flush, succeeds only if every message was acknowledged.
	if err := publisher.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(last.Wait(ctx))
	// Output: 999 <nil>
}

func ExampleReader_Messages() {
	ctx := context.Background()
	c, id := recordingOf("fills", "first", "second", "third")
	defer c.Close()

	reader, err := c.Replay(ctx, id, client.ReplayOptions{From: &client.Cursor{Position: 1}})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()
	for message, err := range reader.Messages(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s\n", message.Position, message.Data)
	}
	// Output:
	// 1 second
	// 2 third
}

// A following reader goes from history into the live stream, and ends when the recording is stopped.
func ExampleClient_Replay_follow() {
	ctx := context.Background()
	c, id := recordingOf("trades", "history")
	defer c.Close()

	reader, err := c.Replay(ctx, id, client.ReplayOptions{Follow: true})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()
	for message, err := range reader.Messages(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n", message.Data)
		if message.Position == 0 {
			publish(c, id, "live")
		} else if _, err := c.Stop(ctx, id); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// history
	// live
}

// Test for ErrOutcomeUnknown first. Every other error means that nothing was stored.
func ExampleError() {
	ctx := context.Background()
	c, id := recordingOf("auction", "last bid")
	defer c.Close()
	publisher, err := c.Publisher(ctx, id, client.PublisherOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close(ctx)
	if _, err := c.Stop(ctx, id); err != nil {
		log.Fatal(err)
	}

	_, err = publisher.Publish(ctx, []byte("late bid"))
	switch refusal, _ := errors.AsType[*client.Error](err); {
	case errors.Is(err, client.ErrOutcomeUnknown):
		fmt.Println("it may be stored; a named publisher's Next would tell")
	case errors.Is(err, client.ErrStopped):
		fmt.Println("refused: the recording stopped at", *refusal.Position)
	case err != nil:
		fmt.Println("refused:", err)
	}
	// Output: refused: the recording stopped at 1
}

// A restarted producer claims its name, which fences its former self and tells where to carry on.
func ExampleClient_Publisher_named() {
	ctx := context.Background()
	c, id := recordingOf("fills")
	defer c.Close()
	former := must(c.Publisher(ctx, id, client.PublisherOptions{Name: "gateway"}))
	defer former.Close(ctx)
	must(former.Publish(ctx, []byte("fill 0")))

	restarted := must(c.Publisher(ctx, id, client.PublisherOptions{Name: "gateway"}))
	defer restarted.Close(ctx)
	fmt.Println("carry on from", restarted.Next())
	_, err := former.Publish(ctx, []byte("fill 1"))
	fmt.Println("fenced:", errors.Is(err, client.ErrFenced))
	// Output:
	// carry on from 1
	// fenced: true
}

// Of several bids for one position, only the first is stored.
func ExampleClient_AppendAt() {
	ctx := context.Background()
	c, id := recordingOf("lease")
	defer c.Close()
	for _, bidder := range []string{"e1", "e2"} {
		switch err := c.AppendAt(ctx, id, 0, []byte(bidder)); {
		case err == nil:
			fmt.Println(bidder, "won")
		case errors.Is(err, client.ErrConflict):
			fmt.Println(bidder, "lost")
		default:
			log.Fatal(err)
		}
	}
	// Output:
	// e1 won
	// e2 lost
}

// A consumer saves its state with its reader's cursor. Its successor replays only what came after.
func ExampleClient_SaveSnapshot() {
	ctx := context.Background()
	c, id := recordingOf("deposits", "10", "20", "30")
	defer c.Close()
	reader := must(c.Replay(ctx, id, client.ReplayOptions{}))
	defer reader.Close()
	must(reader.Next(ctx))
	must(reader.Next(ctx))
	must(c.SaveSnapshot(ctx, id, "balance", reader.Cursor(), strings.NewReader("total 30")))

	snapshot := must(c.LoadSnapshot(ctx, id, "balance"))
	defer snapshot.Close()
	fmt.Printf("%s\n", must(io.ReadAll(snapshot)))
	rest := must(c.Replay(ctx, id, client.ReplayOptions{From: &snapshot.Cursor}))
	defer rest.Close()
	next := must(rest.Next(ctx))
	fmt.Printf("then %s, at position %d\n", next.Data, next.Position)
	// Output:
	// total 30
	// then 30, at position 2
}

// recordingOf connects, and starts a new recording that holds the messages.
func recordingOf(channel string, messages ...string) (*client.Client, client.RecordingID) {
	ctx := context.Background()
	c := must(client.New(addresses, client.Options{}))
	if earlier, err := c.Newest(ctx, client.Filter{Channel: channel}); err == nil {
		must(c.Stop(ctx, earlier.ID))
	}
	id := must(c.Start(ctx, channel, 1, client.StartOptions{})).ID
	publish(c, id, messages...)
	return c, id
}

func publish(c *client.Client, id client.RecordingID, messages ...string) {
	ctx := context.Background()
	publisher := must(c.Publisher(ctx, id, client.PublisherOptions{}))
	defer publisher.Close(ctx)
	for _, message := range messages {
		must(publisher.Publish(ctx, []byte(message)))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
