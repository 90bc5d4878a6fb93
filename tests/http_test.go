package tests

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

type webAnswer struct {
	status int
	header http.Header
	body   string
}

var webClient = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

func webTry(method, address, path, body string, header ...string) (webAnswer, error) {
	request, err := http.NewRequest(method, "http://"+address+path, strings.NewReader(body))
	if err != nil {
		return webAnswer{}, err
	}
	for ; len(header) > 0; header = header[2:] {
		request.Header.Set(header[0], header[1])
	}
	response, err := webClient.Do(request)
	if err != nil {
		return webAnswer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return webAnswer{response.StatusCode, response.Header, string(text)}, err
}

// webAsk tries again while the answer is that nothing was done for want of a leader.
func webAsk(t *testing.T, method string, m *harness.Member, path, body string, header ...string) (answer webAnswer) {
	t.Helper()
	harness.Eventually(t, "an answer to "+path, func() (err error) {
		answer, err = webTry(method, m.Listen, path, body, header...)
		harness.Must(t, err)
		if answer.status == http.StatusServiceUnavailable {
			return errors.New(answer.body)
		}
		return nil
	})
	return answer
}

func (a webAnswer) is(t *testing.T, want string) {
	t.Helper()
	if a.status != http.StatusOK || a.body != want {
		t.Fatalf("got %d %.300q, want %.300q", a.status, a.body, want)
	}
}

func (a webAnswer) refuses(t *testing.T, status int, words string) {
	t.Helper()
	if a.status != status || !strings.Contains(a.body, words) {
		t.Errorf("got %d %.300s, want %d with %q", a.status, a.body, status, words)
	}
}

// curlFollower is curl reading a live stream.
type curlFollower struct {
	*exec.Cmd
	out *bufio.Reader
}

func followWithCurl(t *testing.T, c *harness.Cluster, m *harness.Member, path string) curlFollower {
	t.Helper()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	cmd := exec.CommandContext(c.Context(), "curl", "-q", "-sfN", "--noproxy", "*", "http://"+m.Listen+path)
	out, err := cmd.StdoutPipe()
	harness.Must(t, err)
	harness.Must(t, cmd.Start())
	return curlFollower{cmd, bufio.NewReader(out)}
}

func (f curlFollower) sees(t *testing.T, words string) {
	t.Helper()
	if line, err := f.out.ReadString('\n'); err != nil || !strings.Contains(line, words) {
		t.Fatalf("curl printed %q (%v), want %q", line, err, words)
	}
}

func (f curlFollower) exits(t *testing.T, code int) {
	t.Helper()
	rest, _ := io.ReadAll(f.out)
	if _ = f.Wait(); f.ProcessState.ExitCode() != code || len(rest) > 0 {
		t.Fatalf("curl printed %q and exited %d, want %d", rest, f.ProcessState.ExitCode(), code)
	}
}

const curlPartialFile = 18

func TestHTTPRetriesStoreEachMessageOnce(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	c.Record("eu/orders", client.StartOptions{})
	leader := c.Leader()
	via, path := c.Others(leader)[0], "/v1/recordings/eu%2Forders/messages"
	post := func(query, body string) webAnswer { return webAsk(t, http.MethodPost, via, path+query, body) }
	answer := func(count, duplicates int, positions string, next int) string {
		return fmt.Sprintf(`{"recording":1,"count":%d,"duplicates":%d,"positions":[%s],"next":%d}`+"\n", count, duplicates, positions, next)
	}

	post("?producer=gw&first=0", "a\nb\n").is(t, answer(2, 0, `{"first":0,"count":2}`, 2))
	post("", "x").is(t, `{"recording":1,"count":1,"duplicates":0,"positions":[{"first":2,"count":1}]}`+"\n")
	post("?producer=gw&first=2", "c\nd\n").is(t, answer(2, 0, `{"first":3,"count":2}`, 4))
	tail := followWithCurl(t, c, via, path+"?follow&from=4")
	tail.sees(t, "d")

	leader.Kill()
	post("?producer=gw&first=0", "a\n").is(t, answer(1, 1, `{"first":0,"count":1}`, 4))
	post("?producer=gw&first=1", "b\nc\nd\ne\n").is(t, answer(4, 3, `{"first":1,"count":1},{"first":3,"count":3}`, 5))
	post("?producer=gw&first=0", "").is(t, answer(0, 0, ``, 5))
	post("?producer=gw&first=6", "g\n").refuses(t, http.StatusConflict, "is 5")
	tail.sees(t, "e")
	webAsk(t, http.MethodGet, via, path, "").is(t, "a\nb\nx\nc\nd\ne\n")

	doomed := c.Others(leader, via)[0]
	cut := followWithCurl(t, c, doomed, path+"?follow&from=5")
	cut.sees(t, "e")
	c.MustRun("", "stop", "1")
	tail.exits(t, 0)
	cut.exits(t, 0)

	c.MustRun("", "extend", "1")
	cut = followWithCurl(t, c, doomed, path+"?follow&from=5")
	cut.sees(t, "e")
	doomed.Stop()
	cut.exits(t, curlPartialFile)
}

func TestAnHTTPRetryByNameIsNotStoredInTheNextRecording(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	post := func(name, body string) webAnswer {
		return webAsk(t, http.MethodPost, c.Members[0], "/v1/recordings/"+name+"/messages?producer=gw&first=0", body)
	}
	stored := func(recording, count int) string {
		const answer = `{"recording":%d,"count":%d,"duplicates":0,"positions":[{"first":0,"count":%[2]d}],"next":%[2]d}`
		return fmt.Sprintf(answer+"\n", recording, count)
	}
	nextDay := func() {
		c.MustRun("", "stop", "orders")
		c.Record("orders", client.StartOptions{})
	}
	c.Record("orders", client.StartOptions{})
	post("orders", "header\na\n").is(t, stored(1, 2))

	nextDay()
	post("orders", "header\na\n").refuses(t, http.StatusConflict, "2 messages are stored there")
	post("orders", "header\n").refuses(t, http.StatusConflict, "1 message is stored there")
	post("orders", "header\na\nb\n").refuses(t, http.StatusConflict, "send it to recording 2 by id")

	// The refused tries have claimed the name in recording 2, and stored nothing there.
	nextDay()
	post("orders", "header\na\n").refuses(t, http.StatusConflict, "began in recording 1")
	post("orders", "header\nc\nd\n").is(t, stored(3, 3))
	mustPrint(t, c, "header\nc\nd\n", "replay", "orders")

	nextDay()
	post("4", "header\nc\nd\n").is(t, stored(4, 3))
}

func TestHTTPMessages(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--max-message-size", "64KiB"}})
	m := c.Members[0]
	start := func(channel string) string {
		return fmt.Sprintf("/v1/recordings/%d/messages", c.Record(channel, client.StartOptions{}))
	}

	t.Run("formats keep every byte", func(t *testing.T) {
		path, prefixed := start("7"), "\x10\x00\x00\x00<html><script>\r\n"+"\x00\x00\x00\x00"+"\x02\x00\x00\x00\xff\x00"
		webAsk(t, http.MethodPost, m, path+"?format=length-prefixed", prefixed)
		objects := webAsk(t, http.MethodGet, m, "/v1/recordings/7/messages?by_name&format=ndjson", "")
		webAsk(t, http.MethodPost, m, path+"?format=NDJSON", objects.body)
		webAsk(t, http.MethodGet, m, path+"?format=length-prefixed", "").is(t, prefixed+prefixed)
		if got := webAsk(t, http.MethodGet, m, path+"?from=3", ""); got.status != http.StatusConflict || !strings.Contains(got.body, "ndjson") {
			t.Errorf("a message with a newline, as lines: %d %s", got.status, got.body)
		}
		lines := webAsk(t, http.MethodGet, m, path+"?from=4", "")
		lines.is(t, "\n\xff\x00\n")
		for name, want := range map[string]string{
			"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff", "Tapedeck-From": "4", "Tapedeck-Recording": "1",
		} {
			if got := lines.header.Get(name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
		var fourth struct{ Time time.Time }
		harness.Must(t, json.Unmarshal([]byte(webAsk(t, http.MethodGet, m, path+"?format=ndjson&from=3&length=1", "").body), &fourth))
		at := fourth.Time.In(time.FixedZone("", 3600)).Format(time.RFC3339Nano)
		webAsk(t, http.MethodGet, m, path+"?format=length-prefixed&since="+at, "").is(t, prefixed)
		webAsk(t, http.MethodGet, m, path+"?format=length-prefixed&until="+url.QueryEscape(at), "").is(t, prefixed)
		webAsk(t, http.MethodHead, m, path+"?follow", "").is(t, "")
	})

	t.Run("bad requests store nothing", func(t *testing.T) {
		path := start("refusals")
		for query, words := range map[string]string{
			"?produser=a&first=0": "produser", "?producer=a": "go together", "?first=0": "go together", "?producer=&first=0": "go together",
			"?producer=a&first=-1": "whole number", "?format=csv": "length-prefixed", "?producer=a;first=0": "malformed",
			"?producer=%ff&first=0": "UTF-8", "?producer=a&first=0&first=1": "once",
		} {
			webAsk(t, http.MethodPost, m, path+query, "a\n").refuses(t, http.StatusBadRequest, words)
		}
		webAsk(t, http.MethodPost, m, path, "a\n", "Content-Encoding", "gzip").refuses(t, http.StatusBadRequest, "gzip")
		webAsk(t, http.MethodPost, m, path, "a\n", "Content-Type", "multipart/form-data").refuses(t, http.StatusBadRequest, "--data-binary")
		webAsk(t, http.MethodPost, m, path+"?format=length-prefixed", "\xff\xff\xff\xff").refuses(t, http.StatusRequestEntityTooLarge, "limit")
		webAsk(t, http.MethodPost, m, "/v1/recordings/nothing/messages", "a\n").refuses(t, http.StatusNotFound, "nothing")
		webAsk(t, http.MethodGet, m, "/v1/recordings/99/messages", "").refuses(t, http.StatusNotFound, "99")
		webAsk(t, http.MethodGet, m, path+"?from=1", "").refuses(t, http.StatusRequestedRangeNotSatisfiable, `"position":0`)
		webAsk(t, http.MethodGet, m, path+"?since=noon", "").refuses(t, http.StatusBadRequest, "RFC 3339")
		webAsk(t, http.MethodGet, m, path, "").is(t, "")

		partial := webAsk(t, http.MethodPost, m, path, "a\nb\n"+strings.Repeat("c", 65<<10))
		partial.refuses(t, http.StatusRequestEntityTooLarge, "message 3")
		if stored := partial.header.Get("Tapedeck-Stored"); stored != "2" {
			t.Errorf("Tapedeck-Stored is %q, want 2", stored)
		}
		webAsk(t, http.MethodGet, m, path, "").is(t, "a\nb\n")
	})

	t.Run("a retry overtakes an upload that stalled", func(t *testing.T) {
		path := start("stalled")
		body, sender := io.Pipe()
		first := make(chan int, 1)
		go func() {
			defer close(first)
			if response, err := webClient.Post("http://"+m.Listen+path+"?producer=p&first=0", "", body); err == nil {
				first <- response.StatusCode
				_ = response.Body.Close()
			}
		}()
		_, _ = io.WriteString(sender, "a\nb")
		webAsk(t, http.MethodGet, m, path+"?follow&length=1", "").is(t, "a\n")
		webAsk(t, http.MethodPost, m, path+"?producer=p&first=0", "a\nbb\nc\n").refuses(t, http.StatusOK, `"duplicates":1`)
		_, _ = io.WriteString(sender, "b\nc\n")
		_ = sender.Close()
		if status := <-first; status != http.StatusConflict {
			t.Errorf("the first try got status %d, want 409", status)
		}
		webAsk(t, http.MethodGet, m, path, "").is(t, "a\nbb\nc\n")
	})

	t.Run("a body that breaks off stores no half message", func(t *testing.T) {
		path := start("broken")
		conn, err := net.Dial("tcp", m.Listen)
		harness.Must(t, err)
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 100\r\n\r\nwhole\nhal", path, m.Listen)
		harness.Must(t, err)
		webAsk(t, http.MethodGet, m, path+"?follow&length=1", "").is(t, "whole\n")
		harness.Must(t, conn.(*net.TCPConn).CloseWrite())
		if answer, _ := io.ReadAll(conn); len(answer) == 0 || bytes.HasPrefix(answer, []byte("HTTP/1.1 200")) {
			t.Errorf("the answer is %q", answer)
		}
		webAsk(t, http.MethodGet, m, path, "").is(t, "whole\n")
	})

	t.Run("an old retry has the positions that are remembered", func(t *testing.T) {
		const sent, remembered = 70, 64
		id := c.Record("interleaved", client.StartOptions{})
		named, err := c.Client().Publisher(c.Context(), id, client.PublisherOptions{Name: "p"})
		harness.Must(t, err)
		other := c.Producer(id, harness.Load{})
		for range sent {
			_, err := named.Publish(c.Context(), []byte("m"))
			harness.Must(t, err)
			other.Send(1)
		}
		harness.Must(t, named.Close(c.Context()))
		var want []string
		for n := sent - remembered; n <= sent; n++ {
			want = append(want, fmt.Sprintf(`{"first":%d,"count":1}`, 2*n))
		}
		webAsk(t, http.MethodPost, m, "/v1/recordings/interleaved/messages?producer=p&first=0", strings.Repeat("m\n", sent+1)).
			is(t, fmt.Sprintf(`{"recording":%d,"count":71,"duplicates":70,"positions":[%s],"next":71}`+"\n", id, strings.Join(want, ",")))
	})

	t.Run("a purge in mid-stream fails curl", func(t *testing.T) {
		// More than the sockets and the pipe can hold, in segments that are deleted under the reader.
		id := c.Record("purged", client.StartOptions{SegmentSize: 1 << 20})
		path := fmt.Sprintf("/v1/recordings/%d/messages", id)
		webAsk(t, http.MethodPost, m, path, strings.Repeat(strings.Repeat("m", 60<<10)+"\n", 800)).refuses(t, http.StatusOK, `"count":800`)
		slow := followWithCurl(t, c, m, path+"?format=ndjson")
		slow.sees(t, `"position":0`)
		c.MustRun("", "stop", "purged")
		c.MustRun("", "purge", "purged", "--yes")
		rest, _ := io.ReadAll(slow.out)
		if last := rest[bytes.LastIndexByte(bytes.TrimSpace(rest), '\n')+1:]; !bytes.HasPrefix(last, []byte(`{"error":{"code":"purged"`)) {
			t.Errorf("the last line is %.200q", last)
		}
		slow.exits(t, curlPartialFile)
	})
}
