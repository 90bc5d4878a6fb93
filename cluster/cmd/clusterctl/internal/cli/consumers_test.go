package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func (c ctl) consumer() client.ConsumerStatus {
	c.Helper()
	all := decode[[]client.ConsumerStatus](c.T, c.ok("consumers", "--json"))
	if len(all) != 1 {
		c.Fatalf("the consumers are %+v", all)
	}
	return all[0]
}

func TestAConsumerPrintsEachMessageOnceAndGoesBackOnlyWhenSet(t *testing.T) {
	t.Parallel()
	c := single(t)
	c.prints("[]\n", "consumers", "--json")
	c.feed("a\nb\nc\n", "record", "orders").expect(0, "")
	c.prints("a\nb\n", "replay", "orders", "--consumer", "audit", "--length", "2")
	if got := c.consumer(); got.Name != "audit" || got.Channel != "orders" || got.Position != 2 || got.Lag != 1 {
		t.Fatalf("got %+v", got)
	}
	c.prints("c\n", "replay", "1", "--consumer", "audit")
	c.prints("", "replay", "orders", "--consumer", "audit")
	c.ok("consumer", "set", "audit", "orders", "1")

	// The channel's name now means another recording, and the rest of the first is not skipped.
	c.ok("stop", "orders")
	c.feed("d\n", "record", "orders").expect(0, "")
	c.prints("b\nc\nd\n", "replay", "orders", "--consumer", "audit")
	c.ok("consumer", "set", "audit", "orders", "--since", "1h")
	c.prints("a\nb\nc\nd\n", "replay", "orders", "--consumer", "audit")
	if table := c.ok("consumer", "hold", "audit", "orders"); !strings.Contains(table, "holding") {
		t.Errorf("got %s", table)
	}
	c.ok("consumer", "release", "audit", "orders")

	c.run("replay", "orders", "--consumer", "audit", "--from", "0").expect(2, "consumer set")
	c.run("replay", "orders", "--consumer", "").expect(1, "1 to 128 bytes")
	c.run("consumer", "set", "audit", "orders").expect(2, "either POS or --since")
	c.run("consumer", "set", "audit", "orders", "9").expect(1, "out of range")
	c.ok("consumer", "delete", "audit", "orders")
	c.run("consumer", "delete", "audit", "orders").expect(1, "no consumer")
}

func TestAFollowingConsumerEndsWhenFencedAndSavesWhenInterrupted(t *testing.T) {
	t.Parallel()
	c := single(t)
	c.feed("a\n", "record", "orders").expect(0, "")
	first := c.run("replay", "orders", "--consumer", "audit", "--follow")
	eventually(t, "a commit", func() bool { return strings.Contains(c.ok("consumers", "--json"), `"position":1`) })
	second := c.run("replay", "orders", "--consumer", "audit", "--follow")
	first.expect(1, "opened by another process")
	c.feed("b\nc\n", "record", "orders").expect(0, "")
	second.stdout.await(t, "c\n")
	if got := second.interrupt().expect(int(exitInterrupted), ""); got != "b\nc\n" {
		t.Fatalf("got %q", got)
	}
	c.prints("", "replay", "orders", "--consumer", "audit")
}

// shortOutput takes so many bytes, and then does what its reader's end would.
type shortOutput struct {
	output
	room int
	end  func() error
}

func (o *shortOutput) Write(p []byte) (int, error) {
	taken, _ := o.output.Write(p[:min(len(p), o.room)])
	if o.room -= taken; taken < len(p) {
		return taken, o.end()
	}
	return taken, nil
}

func TestAConsumerSavesOnlyWhatItHasWrittenOut(t *testing.T) {
	t.Parallel()
	c := single(t)
	const messages, size = 3000, 1000
	var input strings.Builder
	for i := range messages {
		fmt.Fprintf(&input, "%*d\n", size-1, i)
	}
	c.feed(input.String(), "record", "orders").expect(0, "")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	for _, ending := range []struct {
		code exitCode
		end  func() error
	}{
		{exitClosedPipe, func() error { return syscall.EPIPE }},
		{exitInterrupted, func() error { // in a write that never returns
			interrupt()
			<-t.Context().Done()
			return syscall.EPIPE
		}},
	} {
		c.ok("consumer", "set", "audit", "orders", "0")
		out := &shortOutput{room: messages*size - size/2, end: ending.end}
		code := run(ctx, []string{"--cluster", c.cluster, "replay", "orders", "--consumer", "audit"}, nil, out, io.Discard)
		saved := int(c.consumer().Position)
		if exitCode(code) != ending.code || saved == 0 || saved >= messages {
			t.Fatalf("it exited %d at position %d, with half of the last message written", code, saved)
		}
		c.prints(input.String()[saved*size:], "replay", "orders", "--consumer", "audit")
	}

	c.ok("consumer", "set", "audit", "orders", fmt.Sprint(messages))
	c.feed(`{"data":"fine"}`+"\n"+`{"data":"two\nlines"}`, "record", "orders", "--format", "ndjson").expect(0, "")
	if got := c.run("replay", "orders", "--consumer", "audit").expect(1, "holds a newline"); got != "fine\n" {
		t.Fatalf("got %q", got)
	}
	if got := c.consumer(); got.Lag != 1 {
		t.Fatalf("got %+v", got)
	}
}
