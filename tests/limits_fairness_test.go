package tests

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// beginUpload sends the headers of a publish over HTTP.
func (c rawClient) beginUpload(id client.RecordingID, format string, length int, headers string) rawClient {
	c.t.Helper()
	c.send(fmt.Sprintf("POST /v1/recordings/%d/messages?format=%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n", id, format, length, headers))
	return c
}

func TestOneHostCannotTakeEveryReplay(t *testing.T) {
	t.Parallel()
	const limit = 6
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--max-replays", fmt.Sprint(limit)}})
	id, m := c.Record("orders", client.StartOptions{}), c.Members[0]
	c.Producer(id, harness.Load{}).Send(1).Stop()
	gets := func(host string, want int) {
		t.Helper()
		for got := 0; ; got++ {
			reader, open := dialRaw(t, host, m), fmt.Sprintf(`{"query":{"recording":%d,"follow":true}}`, id)
			reader.upgrade("/v1/streams/replay")
			reader.send(frameHeader(1, len(open)) + open)
			if answer := reader.frame(); answer[4] != 2 || got > want {
				if got != want || !strings.Contains(answer, "max_replays") {
					t.Fatalf("want %d replays and a refusal, got %d and %q", want, got, answer)
				}
				return
			}
		}
	}
	gets(harness.Host(t), limit)
	gets(harness.Host(t), 4)
	gets(harness.Host(t), 0)
}

func TestOneHostCannotTakeEveryUpload(t *testing.T) {
	t.Parallel()
	const limit = 256
	c := harness.New(t, harness.Options{Members: 1})
	id, m, greedy := c.Record("orders", client.StartOptions{}), c.Members[0], harness.Host(t)
	var idle []rawClient
	for range limit {
		idle = append(idle, dialRaw(t, greedy, m).beginUpload(id, "lines", 2, "Expect: 100-continue\r\n"))
	}
	for _, upload := range idle {
		if status, body := upload.answer(); status != http.StatusContinue {
			t.Fatalf("an upload within the limit got %d %s", status, body)
		}
	}
	if status, body := dialRaw(t, greedy, m).beginUpload(id, "lines", 2, "").answer(); status != http.StatusTooManyRequests {
		t.Errorf("an upload past the limit got %d %s", status, body)
	}
	webAsk(t, http.MethodPost, m, fmt.Sprintf("/v1/recordings/%d/messages", id), "a\n").refuses(t, http.StatusOK, `"count":1`)
}

func TestHalfSentUploadsShareABudget(t *testing.T) {
	t.Parallel()
	// Each message is over a host's share, here and in the stream that it goes on in.
	const tricklers, size = 12, 1 << 20
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--max-receive-memory", "1MiB"}})
	id, m, slow := c.Record("orders", client.StartOptions{}), c.Members[0], harness.Host(t)
	message := strings.Repeat("m", size)
	bodies := map[string]string{
		"lines":           message + "\n",
		"length-prefixed": string(binary.LittleEndian.AppendUint32(nil, size)) + message,
		"ndjson":          `{"data":"` + message + `"}` + "\n",
	}
	var stalled []rawClient
	for len(stalled) < tricklers {
		for format, body := range bodies {
			s := dialRaw(t, slow, m).beginUpload(id, format, len(body), "")
			go func() { _, _ = s.Write([]byte(body[:size*3/4])) }() // ends when the member hangs up
			stalled = append(stalled, s)
		}
	}

	// The other half of the budget is there for the other hosts.
	path := fmt.Sprintf("/v1/recordings/%d/messages", id)
	webAsk(t, http.MethodPost, m, path, bodies["lines"]).refuses(t, http.StatusOK, `"count":1`)
	reasons := map[string]int{}
	for _, s := range stalled {
		status, body := s.answer()
		for _, reason := range []string{"max_receive_memory", "faster link"} {
			if status == http.StatusServiceUnavailable && strings.Contains(body, reason) {
				reasons[reason]++
			}
		}
	}
	if waited, dropped := reasons["max_receive_memory"], reasons["faster link"]; waited == 0 || dropped == 0 || waited+dropped != tricklers {
		t.Errorf("the refusals were %v", reasons)
	}

	// What they held has come back, and an upload that pauses between large messages holds none.
	stored, paused := 1, map[string]rawClient{}
	for format, body := range bodies {
		paused[format] = dialRaw(t, slow, m).beginUpload(id, format, 2*len(body), "")
		paused[format].send(body)
		webAsk(t, http.MethodGet, m, fmt.Sprintf("%s?follow&length=1&from=%d", path, stored), "").is(t, bodies["lines"])
		stored++
	}
	for format, upload := range paused {
		upload.send(bodies[format])
		if status, body := upload.answer(); status != http.StatusOK || !strings.Contains(body, `"count":2`) {
			t.Errorf("an upload of %s got %d %s", format, status, body)
		}
	}
}
