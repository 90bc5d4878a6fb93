package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

type note struct {
	Text string `json:"text"`
}

var echo = Handle(64, func(r *http.Request, in note) (note, error) {
	switch in.Text {
	case "purged":
		return in, fmt.Errorf("replay: %w", fault.New(fault.Purged, "gone").At(7))
	case "plain":
		return in, errors.New("broke")
	}
	return note{in.Text + r.Header.Get("Authorization")}, nil
})

func wantError(t *testing.T, err, kind error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range mentions {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

// wantRefused checks both ways of reaching a member.
func wantRefused(t *testing.T, d *Dialer, to Target, kind error, mentions ...string) {
	t.Helper()
	_, err := d.Open(t.Context(), to, "/")
	wantError(t, err, kind, mentions...)
	_, err = Call[note](t.Context(), d, to, http.MethodGet, "/", note{})
	wantError(t, err, kind, mentions...)
}

func TestCall(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network string) {
		routes := http.NewServeMux()
		routes.Handle("/echo", echo)
		dialer, to := serve(t, network, guarded(routes))
		dialer.Token, to.Identity = "secret", member
		call := func(method, path, text string) (note, error) {
			return Call[note](t.Context(), dialer, to, method, path, note{text})
		}
		answers := map[string]string{http.MethodPost: "hi Bearer secret", http.MethodGet: "Bearer secret"}
		for method, want := range answers {
			if got, err := call(method, "/echo?x=1", "hi "); got.Text != want {
				t.Errorf("%s: got %q, %v", method, got.Text, err)
			}
		}
		_, err := call(http.MethodPost, "/echo", "purged")
		wantError(t, err, fault.Purged, "replay: gone")
		if failure, _ := errors.AsType[*fault.Error](err); failure.Position == nil || *failure.Position != 7 {
			t.Errorf("the position was lost: %+v", failure)
		}
		_, err = call(http.MethodPost, "/echo", "plain")
		wantError(t, err, fault.OutcomeUnknown, "broke")
		_, err = call(http.MethodPost, "/missing", "")
		wantError(t, err, fault.NotFound, "/missing")
	})
}

func TestHandleChecksTheBody(t *testing.T) {
	dialer, to := serve(t, "tcp", echo)
	long := `{"text":"` + strings.Repeat("x", 64) + `"}`
	for _, c := range []struct {
		body   io.Reader
		status int
		answer string
	}{
		{strings.NewReader(""), 200, `{"text":""}`},
		{strings.NewReader(byteOrderMark + "{\"text\":\"a\"}\r\n"), 200, `{"text":"a"}`},
		{
			strings.NewReader(`{"text":"purged"}`), 410,
			`{"error":{"code":"purged","message":"replay: gone","position":7}}`,
		},
		{strings.NewReader(`{"txet":"a"}`), 400, "txet"},
		{strings.NewReader(`{"text":"a"}}`), 400, `"invalid"`},
		{strings.NewReader(`{"text":`), 400, `"invalid"`},
		{strings.NewReader(long), 413, `"too_large"`},
		{io.MultiReader(strings.NewReader(long)), 413, `"too_large"`}, // of unknown length
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "/", c.body)
		must(t, err)
		response, err := dialer.Do(to, request)
		must(t, err)
		answer, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != c.status || !strings.Contains(string(answer), c.answer) {
			t.Errorf("got %d %s, want %d %s", response.StatusCode, answer, c.status, c.answer)
		}
	}
}

func TestDoForwardsAReceivedRequest(t *testing.T) {
	dialer, leader := serve(t, "tcp", Guard(func() Identity { return Identity{"c1", "n2.bb"} }, echo))
	_, follower := serve(t, "tcp", guarded(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response, err := dialer.Do(leader, r)
		if err != nil {
			WriteError(w, err)
			return
		}
		w.WriteHeader(response.StatusCode)
		_, _ = io.Copy(w, response.Body)
		_ = response.Body.Close()
	})))
	follower.Identity = member
	if got, err := Call[note](t.Context(), dialer, follower, http.MethodPost, "/", note{"hi"}); got.Text != "hi" {
		t.Fatalf("got %q, %v", got.Text, err)
	}
}

func TestGuard(t *testing.T) {
	dialer, to := serve(t, "tcp", guarded(echo))
	wantRefused(t, dialer, Target{to.Address, Identity{Cluster: "c2"}}, fault.WrongTarget, "c1", "c2")
	wantRefused(t, dialer, Target{to.Address, Identity{"c1", "n1.bb"}}, fault.WrongTarget,
		string(member.Member), "n1.bb")

	dialer, to = serve(t, "tcp", Guard(func() Identity { return Identity{Member: member.Member} }, echo))
	wantRefused(t, dialer, Target{to.Address, member}, fault.Unavailable)
}

func TestStrangers(t *testing.T) {
	dialer, to := serve(t, "tcp", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "{}")
	}))
	wantRefused(t, dialer, to, fault.WrongTarget, to.Address)
	wantRefused(t, &Dialer{TLS: &tls.Config{}}, to, fault.WrongTarget, "TLS")

	_, to = serve(t, "tls", guarded(echo))
	wantRefused(t, dialer, to, fault.WrongTarget, "TLS")

	_, to = serve(t, "tcp", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "220 mail ready\r\n")
			_ = conn.Close()
		}
	}))
	wantRefused(t, dialer, to, fault.WrongTarget, "HTTP")
}

func TestSilentAndDeadPeers(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	dialer, to := &Dialer{}, Target{Address: listener.Addr().String()}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = dialer.Open(ctx, to, "/")
	wantError(t, err, context.DeadlineExceeded)
	must(t, listener.Close())
	wantRefused(t, dialer, to, syscall.ECONNREFUSED)
}

func TestUpgradeOnTheWire(t *testing.T) {
	accepted := make(chan *Conn, 1)
	_, to := serve(t, "tcp", upgrading(accepted))
	offer := func(protocols string) string {
		return "GET / HTTP/1.1\r\nHost: x\r\nUpgrade: " + protocols + "\r\n\r\n"
	}
	for _, c := range []struct {
		request string
		status  int
		answer  string
	}{
		{"\x00\xffjunk\r\n\r\n", 400, ""},
		{offer("websocket"), 400, `"invalid"`},
		{offer("tapedeck/2"), 400, `"newer_format","message":"the caller speaks tapedeck/2`},
		{offer("tapedeck/2, Tapedeck/1") + string(frame(4, []byte("early"))) + "raw", 101, ""},
	} {
		socket, err := net.Dial("tcp", to.Address)
		must(t, err)
		_, err = io.WriteString(socket, c.request)
		must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(socket), nil)
		must(t, err)
		answer, _ := io.ReadAll(response.Body)
		must(t, errors.Join(response.Body.Close(), socket.Close()))
		if response.StatusCode != c.status || !strings.Contains(string(answer), c.answer) {
			t.Fatalf("%q: got %d %s", c.request, response.StatusCode, answer)
		}
	}
	conn := <-accepted
	defer func() { _ = conn.Close() }()
	if _, payload, err := conn.Read(); string(payload) != "early" {
		t.Fatalf("got %q, %v", payload, err)
	}
	if rest, err := io.ReadAll(conn.Raw()); string(rest) != "raw" {
		t.Fatalf("got %q, %v", rest, err)
	}
}

func TestOnlyAPeerMaySendUnknownFields(t *testing.T) {
	peer := HandlePeer(64, func(_ *http.Request, in note) (note, error) { return in, nil })
	for want, handler := range map[int]http.Handler{http.StatusOK: peer, http.StatusBadRequest: echo} {
		routes := httptest.NewServer(handler)
		response, err := routes.Client().Post(routes.URL, "application/json",
			strings.NewReader(`{"text":"hi","later":1}`))
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		routes.Close()
		if response.StatusCode != want {
			t.Errorf("got status %d, want %d", response.StatusCode, want)
		}
	}
}
