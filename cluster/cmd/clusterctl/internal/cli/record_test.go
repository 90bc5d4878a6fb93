package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestFormatsKeepEveryByte(t *testing.T) {
	c := single(t)
	const lines = "\uFEFFfirst\r\n\n\x00\xff\nlast"
	if acks := c.feed(lines, "record", "a", "--print-acks", "--producer", "gateway").expect(0, "4 messages acknowledged"); acks != "0\n1\n2\n3\n" {
		t.Fatalf("acknowledged %q", acks)
	}
	c.prints(lines+"\n", "replay", "a")
	c.prints("\n\x00\xff\n", "replay", "1", "--from", "1", "--length", "2", "--member", "n1")
	c.prints("", "replay", "a", "--length", "0")
	c.run("replay", "a", "--from", "5").expect(1, "5")

	type object struct {
		Position uint64
		Time     time.Time
		Producer string
		Base64   []byte `json:"data_base64"`
	}
	got := decode[object](t, c.ok("replay", "a", "--from", "2", "--length", "1", "--format", "ndjson"))
	if got.Position != 2 || got.Time.IsZero() || got.Producer != "gateway" || string(got.Base64) != "\x00\xff" {
		t.Fatalf("got %+v", got)
	}

	c.feed("\x03\x00\x00\x00x\ny", "record", "a", "--format", "length-prefixed").expect(0, "positions 4..5")
	c.run("replay", "a").expect(1, "position 4 holds a newline")
	original := c.ok("replay", "a", "--format", "length-prefixed")
	for _, format := range []string{"ndjson", "length-prefixed"} {
		c.feed(c.ok("replay", "a", "--format", format), "record", format, "--format", format).expect(0, "5 messages")
		c.prints(original, "replay", format, "--format", "length-prefixed")
	}
}

func TestBadInputKeepsWhatCameBefore(t *testing.T) {
	c := single(t, "--max-message-size", "8")
	c.run("record", "a", filepath.Join(t.TempDir(), "missing")).expect(1, "no such file")
	c.run("record", "a", t.TempDir()).expect(1, "is a directory")
	c.prints("[]\n", "list", "--json")

	c.feed("one\n12345678\n123456789\nfour\n", "record", "a", "--stop").expect(1,
		"message 3 is over the limit of 8 bytes")
	c.feed("\x01\x00\x00\x00x\x05\x00\x00\x00ab", "record", "a", "--format", "length-prefixed").expect(1,
		"of its payload; 1 message acknowledged, and the rest were refused")
	c.prints("one\n12345678\nx\n", "replay", "a")
}

func TestStartOptionsOnAnActiveRecording(t *testing.T) {
	c := single(t)
	c.ok("record", "a", "--sync", "1", "--segment-size", "64KiB")
	repeated := c.run("record", "a", "--sync", "1", "--segment-size", "64KiB")
	if repeated.expect(0, ""); strings.Contains(repeated.stderr.String(), "warning") {
		t.Fatal(repeated.stderr.String())
	}
	c.run("record", "a", "--sync", "0").expect(0, "active at sync level 1")
	c.run("record", "a", "--segment-size", "1MiB").expect(0, "segment size of 64KiB")
	c.run("record", "a", "--sync", "2").expect(1, "level")
}

func TestResumeSkipsWhatIsStored(t *testing.T) {
	c := single(t)
	c.feed("a\nb\n", "record", "x", "--producer", "p").expect(0, "")
	got := decode[recorded](t,
		c.feed("a\nb\nc\n", "record", "x", "--producer", "p", "--resume", "--json").expect(0, ""))
	if got.Skipped != 2 || got.Acknowledged != 1 || got.End != 3 {
		t.Fatalf("got %+v", got)
	}
	c.feed("a\n", "record", "x", "--producer", "p", "--resume").expect(1, "needs the same input")
	c.feed("d\n", "record", "x", "--producer", "p").expect(0, "")
	c.prints("a\nb\nc\nd\n", "replay", "x")
}

func TestLiveInputAndOutput(t *testing.T) {
	c := single(t)
	input, typing := pipe(t)
	producer := c.start(input, "record", "a", "--print-acks", "--timeout", "1s")
	fmt.Fprint(typing, "one\ntw")
	producer.stdout.await(t, "0\n")
	follower, patient := c.run("replay", "a", "--follow", "--timeout", "1s"), c.run("replay", "a", "--follow",
		"--through-stops")
	follower.stdout.await(t, "one\n")
	time.Sleep(1500 * time.Millisecond) // silence for longer than --timeout is what is under test
	fmt.Fprint(typing, "o\n")
	follower.stdout.await(t, "two\n")

	c.ok("stop", "a")
	follower.expect(0, "")
	fmt.Fprint(typing, "late\n")
	producer.expect(1, "2 messages acknowledged, and the rest were refused")

	c.ok("extend", "a")
	input, typing = pipe(t)
	producer = c.start(input, "record", "a", "--print-acks")
	fmt.Fprint(typing, "three\nunfinished")
	producer.stdout.await(t, "2\n")
	producer.interrupt().expect(1, "1 message acknowledged, and nothing more was stored")
	patient.stdout.await(t, "one\ntwo\nthree\n")
	patient.interrupt().expect(int(exitInterrupted), "")
}

func TestClosedPipeIsQuiet(t *testing.T) {
	c := single(t)
	c.feed("x\n", "record", "a").expect(0, "")
	reader, writer := pipe(t)
	reader.Close()
	for _, args := range [][]string{{"replay", "a", "--follow"}, {"list"}} {
		var stderr output
		if code := run(t.Context(), append(args, "--cluster", c.cluster), nil, writer, &stderr); code != int(exitClosedPipe) || stderr.String() != "" {
			t.Errorf("%q exited %d with %q", args, code, &stderr)
		}
	}
}

func TestLifeCycle(t *testing.T) {
	c := single(t)
	line := strings.Repeat("x", 70_000) + "\n"
	for range 4 {
		c.feed(line, "record", "a", "--segment-size", "64KiB").expect(0, "")
	}
	if segments := decode[[]client.Segment](t, c.ok("segments", "list", "a", "--json")); len(segments) < 4 {
		t.Fatalf("got %+v", segments)
	}
	c.run("purge", "a", "--yes").expect(1, "stop")
	c.ok("segments", "detach", "a", "1")
	c.ok("stop", "a")
	for _, destructive := range []string{"truncate a 3", "purge a", "segments purge a 2", "segments delete-detached a"} {
		c.feed("y\n", strings.Fields(destructive)...).expect(1, "add --yes")
	}
	c.prints(strings.Repeat(line, 3), "replay", "a")
	c.ok("segments", "delete-detached", "a", "--yes")
	c.ok("segments", "purge", "a", "2", "--yes")
	c.ok("truncate", "a", "3", "--yes")
	if r := decode[client.Recording](t, c.ok("describe", "a", "--json")); r.Start != 2 || r.End != 3 || r.State != client.RecordingStopped {
		t.Fatalf("got %+v", r)
	}
	c.ok("purge", "1", "--yes")
	c.run("describe", "a").expect(1, `channel "a"`)
}

func TestChannelNamesAreAnyText(t *testing.T) {
	c := single(t)
	const odd = "a/<b>\x1b[2J\u009b\t\n"
	c.feed("odd\n", "record", odd).expect(0, `\x1b[2J`)
	c.feed("number\n", "record", "1", "--stream", "7").expect(0, "")
	c.feed("number\n", "record", "99").expect(0, "")
	c.prints("odd\n", "replay", odd)
	c.run("replay", "1").expect(1, "--by-id or --by-name")
	c.prints("odd\n", "replay", "1", "--by-id")
	c.prints("number\n", "replay", "1", "--by-name")
	c.run("replay", "99").expect(1, "--by-name")
	for _, args := range [][]string{{"list"}, {"status"}, {"describe", odd}, {"list", "--json"}} {
		if out := c.ok(args...); strings.ContainsAny(out, "\x1b\u009b\t") || !strings.Contains(out, `\u009b\t\n`) {
			t.Errorf("%q printed %q", args, out)
		}
	}
	if listed := decode[[]client.Recording](t, c.ok("list", "--stream", "1", "--json")); len(listed) != 2 || listed[0].Channel != odd {
		t.Fatalf("got %+v", listed)
	}
}
