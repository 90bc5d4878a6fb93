package aeron_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

// Every address in these tests is that of a socket on loopback which the test itself, or its member, has made.

const (
	patience       = 20 * time.Second
	responseStream = 20
	dataStream     = 7
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, met func() bool) {
	t.Helper()
	for began := time.Now(); !met(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// member is a single node with the door on.
type member struct {
	t      *testing.T
	config cluster.Config
	aeron  netip.AddrPort
	// stop returns what cluster.Run did.
	stop func() error

	mu  sync.Mutex
	log strings.Builder
}

func (m *member) Write(line []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.Write(line)
}

func (m *member) logged() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.String()
}

// newMember has settings that a test may change before it starts the member.
func newMember(t *testing.T) *member {
	m := &member{t: t, config: cluster.DefaultConfig(), aeron: freePair(t)}
	m.config.Name = "n1"
	m.config.DataDir, m.config.RunDir = filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "run")
	m.config.Listen = "127.0.0.1:0"
	m.config.AeronListen = m.aeron.String()
	m.config.DiskReserve = 16 << 20
	m.config.Insecure = runtime.GOOS != "linux"
	m.config.Log = zerolog.New(m).Level(zerolog.DebugLevel)
	return m
}

// freePair finds two free ports in a row, below those that the system hands out. The TCP port of the same number
// is held, so that no other test chooses them.
func freePair(t *testing.T) netip.AddrPort {
	for {
		first := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(10000+2*rand.IntN(3000)))
		claim, err := net.Listen("tcp", first.String())
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if canBind(first) && canBind(next(first)) {
			return first
		}
	}
}

func next(at netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(at.Addr(), at.Port()+1) }

func canBind(at netip.AddrPort) bool {
	probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	return err == nil && probe.Close() == nil
}

func (m *member) start() *member {
	m.launch()
	m.awaitLogged(`"message":"serving"`)
	return m
}

func (m *member) launch() {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- cluster.Run(ctx, m.config) }()
	m.stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	m.t.Cleanup(func() {
		if err := m.stop(); err != nil || m.t.Failed() {
			m.t.Errorf("the member ended with %v, and logged:\n%s", err, m.logged())
		}
	})
}

func (m *member) awaitLogged(words string) {
	m.t.Helper()
	eventually(m.t, "the member to log "+words, func() bool { return strings.Contains(m.logged(), words) })
}

// setTokens writes a tokens file. Each line is NAME ROLE, and perhaps the word aeron.
func (m *member) setTokens(lines ...string) {
	if m.config.Tokens == "" {
		m.config.Tokens = filepath.Join(m.t.TempDir(), "tokens")
	}
	text := "# tokens\n"
	for _, line := range lines {
		words := append(strings.Fields(line), "")
		text += fmt.Sprintln(words[0], words[1], secretOf(words[0]), words[2])
	}
	if err := os.WriteFile(m.config.Tokens, []byte(text), 0o600); err != nil {
		m.t.Fatal(err)
	}
}

func secretOf(name string) string { return "the-secret-word-of-" + name }

// address is that of the member's main port.
func (m *member) address() string {
	return regexp.MustCompile(`"address":"([^"]+)"[^\n]*"message":"serving"`).FindStringSubmatch(m.logged())[1]
}

// get asks the member's main port.
func (m *member) get(path, secret string) (status int, body string) {
	request := must(http.NewRequestWithContext(m.t.Context(), http.MethodGet, "http://"+m.address()+path, nil))
	request.Close = true
	if secret != "" {
		request.Header.Set("Authorization", "Bearer "+secret)
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		m.t.Fatal(err)
	}
	defer answer.Body.Close()
	return answer.StatusCode, string(must(io.ReadAll(answer.Body)))
}

func (m *member) metric(series string) int {
	_, body := m.get("/metrics", "")
	_, rest, _ := strings.Cut(body, "\ntapedeck_aeron_"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return int(must(strconv.ParseFloat(value, 64)))
}

func (m *member) awaitDropped(reason string, least int) {
	m.t.Helper()
	series := fmt.Sprintf("dropped_datagrams_total{reason=%q}", reason)
	eventually(m.t, series, func() bool { return m.metric(series) >= least })
}

func listen(t *testing.T) *udp.Socket {
	socket := must(udp.Listen(udp.SocketConfig{Address: netip.MustParseAddrPort("127.0.0.1:0")}))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func endpoint(at netip.AddrPort) string { return "aeron:udp?endpoint=" + at.String() }

// dial opens a stream, and waits until it has a receiver.
func dial(t *testing.T, to netip.AddrPort, stream catalog.StreamID, wantResponse bool) *udp.Sender {
	t.Helper()
	sender := must(listen(t).Send(udp.SenderConfig{
		Stream:      frame.Stream{SessionID: catalog.SessionID(udp.RandomID()), StreamID: stream},
		Geometry:    catalog.Geometry{TermLength: 256 << 10, MTU: 1408, InitialTermID: udp.RandomID()},
		Destination: to, WantResponse: wantResponse, Timeout: patience,
	}))
	select {
	case <-sender.Connected():
	case <-sender.Done():
		t.Fatalf("nobody receives at %v: %v", to, sender.Err())
	}
	return sender
}

// accept waits for a stream to come to a socket.
func accept(t *testing.T, socket *udp.Socket, config udp.ReceiverConfig) *udp.Messages {
	t.Helper()
	return acceptAt(t, must(socket.Receive(config)))
}

func acceptAt(t *testing.T, receiver *udp.Receiver) *udp.Messages {
	t.Helper()
	image, err := receiver.Accept(patient(t))
	if err != nil {
		t.Fatalf("no stream came: %v", err)
	}
	image.Start()
	return udp.NewMessages(image, 1<<20)
}

// client speaks the control protocol one message at a time, so that it can also get it wrong.
type client struct {
	t           *testing.T
	requests    *udp.Sender
	responses   *udp.Messages
	session     control.SessionID
	correlation control.CorrelationID
}

func connect(t *testing.T, to netip.AddrPort, credentials string) *client {
	t.Helper()
	c, err := tryToConnect(t, to, func(r *control.Request) { r.Credentials = credentials })
	if err != nil {
		t.Fatalf("connect: %v", err)
	}
	return c
}

func tryToConnect(t *testing.T, to netip.AddrPort, adjust func(*control.Request)) (*client, error) {
	t.Helper()
	socket := listen(t)
	receiver := must(socket.Receive(udp.ReceiverConfig{StreamID: responseStream, Window: 16 << 10}))
	c := &client{t: t, requests: dial(t, to, 10, false)}
	c.sendConnect(endpoint(socket.Address()), adjust)
	c.responses = acceptAt(t, receiver)
	id, err := c.answer()
	c.session = control.SessionID(id)
	return c, err
}

func (c *client) sendConnect(channel string, adjust func(*control.Request)) {
	c.send(control.Connect, func(r *control.Request) {
		r.Version, r.Stream, r.Channel = control.ProtocolVersion, responseStream, channel
		if adjust != nil {
			adjust(r)
		}
	})
}

func (c *client) build(template control.Template, fill func(*control.Request)) []byte {
	c.correlation++
	request := control.NewRequest(template)
	request.Session, request.Correlation = c.session, c.correlation
	if fill != nil {
		fill(request)
	}
	return control.Append(nil, request)
}

func (c *client) send(template control.Template, fill func(*control.Request)) {
	c.t.Helper()
	sendOn(c.t, c.requests, c.build(template, fill))
}

func sendOn(t *testing.T, stream *udp.Sender, message []byte) {
	t.Helper()
	if err := stream.Send(patient(t), message); err != nil {
		t.Fatal(err)
	}
}

// expect returns the next message of a stream, which must be of the given type.
func expect[T control.Message](t *testing.T, stream *udp.Messages) T {
	t.Helper()
	message, err := stream.Next(patient(t))
	if err != nil {
		t.Fatalf("no message came: %v", err)
	}
	decoded := must(control.Decode(message))
	typed, is := decoded.(T)
	if !is {
		t.Fatalf("got %#v, and not a %T", decoded, typed)
	}
	return typed
}

// answer reads the response to the last request.
func (c *client) answer() (int64, error) {
	c.t.Helper()
	response := expect[*control.Response](c.t, c.responses)
	if response.Correlation != c.correlation {
		c.t.Fatalf("got %+v as the answer to request %d", response, c.correlation)
	}
	return response.Relevant, response.Err()
}

func (c *client) try(template control.Template, fill func(*control.Request)) (int64, error) {
	c.t.Helper()
	c.send(template, fill)
	return c.answer()
}

func (c *client) ask(template control.Template, fill func(*control.Request)) int64 {
	c.t.Helper()
	relevant, err := c.try(template, fill)
	if err != nil {
		c.t.Fatalf("%v: %v", template, err)
	}
	return relevant
}

func (c *client) signal(kind control.SignalKind) *control.Signal {
	c.t.Helper()
	signal := expect[*control.Signal](c.t, c.responses)
	if signal.Kind != kind || signal.Session != c.session {
		c.t.Fatalf("got %+v, and not a signal of kind %d", signal, kind)
	}
	return signal
}

func about(recording int64) func(*control.Request) {
	return func(r *control.Request) { r.Recording = recording }
}

func on(channel string) func(*control.Request) {
	return func(r *control.Request) { r.Channel, r.Stream, r.Location = channel, dataStream, control.Remote }
}

func replayTo(recording int64, channel string) func(*control.Request) {
	return func(r *control.Request) { r.Recording, r.Channel, r.Stream = recording, channel, dataStream }
}

// tape is a recording with its publisher.
type tape struct {
	id, subscription int64
	publisher        *udp.Sender
}

// record starts a recording, and returns once the messages are committed.
func (c *client) record(parameters string, messages ...string) tape {
	c.t.Helper()
	at := freePair(c.t)
	started := tape{subscription: c.ask(control.StartRecording, on(endpoint(at)+parameters))}
	started.publisher = dial(c.t, at, dataStream, false)
	started.id = c.signal(control.SignalStart).Recording
	c.publish(started, messages...)
	return started
}

func (c *client) publish(to tape, messages ...string) {
	c.t.Helper()
	for _, message := range messages {
		sendOn(c.t, to.publisher, []byte(message))
	}
	eventually(c.t, "the recording", func() bool {
		return c.ask(control.RecordingPosition, about(to.id)) == int64(to.publisher.Position())
	})
}

func (c *client) stop(active tape) *control.Signal {
	c.t.Helper()
	c.ask(control.StopBySubscription, func(r *control.Request) { r.ID = active.subscription })
	return c.signal(control.SignalStop)
}

func wantRefusal(t *testing.T, err error, code control.ErrorCode, words string) {
	t.Helper()
	refusal, is := errors.AsType[*control.Error](err)
	if !is || refusal.Code != code || !strings.Contains(refusal.Text, words) {
		t.Errorf("got %#v, and not error %d with %q", err, code, words)
	}
}

func wantMessage(t *testing.T, stream *udp.Messages, want string) {
	t.Helper()
	if got, err := stream.Next(patient(t)); string(got) != want {
		t.Fatalf("got %q and %v, not %q", got, err, want)
	}
}

// wantEnd reads what is left of a stream, which must end as stated.
func wantEnd(t *testing.T, stream *udp.Messages, want error) {
	t.Helper()
	ctx := patient(t)
	for {
		if _, err := stream.Next(ctx); errors.Is(err, want) {
			return
		} else if err != nil {
			t.Fatalf("the stream ended with %v, not %v", err, want)
		}
	}
}
