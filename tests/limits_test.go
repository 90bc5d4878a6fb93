package tests

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// rawClient speaks to a member byte by byte, from a loopback address of the test's choosing.
type rawClient struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func dialRaw(t *testing.T, from string, m *harness.Member) rawClient {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", m.Listen)
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	harness.Must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	return rawClient{conn, t, bufio.NewReader(conn)}
}

func (c rawClient) send(data string) {
	c.t.Helper()
	_, err := io.WriteString(c, data)
	harness.Must(c.t, err)
}

func (c rawClient) answer() (status int, body string) {
	c.t.Helper()
	response, err := http.ReadResponse(c.in, nil)
	harness.Must(c.t, err)
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	harness.Must(c.t, err)
	return response.StatusCode, string(read)
}

func (c rawClient) upgrade(path string) (status int, body string) {
	c.t.Helper()
	c.send("GET " + path + " HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: tapedeck/1\r\n\r\n")
	return c.answer()
}

func frameHeader(kind byte, length int) string {
	return string(append(binary.LittleEndian.AppendUint32(nil, uint32(length)), kind, 1, 0, 0))
}

// frame returns the next frame, header and all.
func (c rawClient) frame() string {
	c.t.Helper()
	header, err := c.in.Peek(8)
	harness.Must(c.t, err)
	whole := make([]byte, 8+binary.LittleEndian.Uint32(header))
	_, err = io.ReadFull(c.in, whole)
	harness.Must(c.t, err)
	return string(whole)
}

// publisher opens a publish stream, and sends nothing on it.
func (c rawClient) publisher(id client.RecordingID) rawClient {
	c.t.Helper()
	if status, body := c.upgrade("/v1/streams/publish"); status != http.StatusSwitchingProtocols {
		c.t.Fatalf("the upgrade got %d %s", status, body)
	}
	open := fmt.Sprintf(`{"recording":%d,"producer":9223372036854775809}`, id)
	c.send(frameHeader(1, len(open)) + open)
	if opened := c.frame(); opened[4] != 2 {
		c.t.Fatalf("the stream was refused: %q", opened)
	}
	return c
}

func TestEachLimitAdmitsItsValueAndRefusesOneMore(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{
		"--max-recordings", "2", "--max-replays", "2", "--max-channel-size", "10", "--max-request-size", "32KiB",
	}})
	ctx, operator, m := c.Context(), c.Client(), c.Members[0]
	start := func(channel string, segmentSize int64) (client.Recording, error) {
		return operator.Start(ctx, channel, 1, client.StartOptions{SegmentSize: segmentSize})
	}

	isRefused(start("elevenbytes", 0))(t, fault.TooLarge, "max_channel_size")
	isRefused(start("small", 64<<10-1))(t, fault.Invalid, "segment")
	isRefused(start("large", 1<<30+1))(t, fault.Invalid, "segment")
	first, second := succeeds(start("tenletters", 64<<10))(t), succeeds(start("large", 1<<30))(t)
	isRefused(start("third", 0))(t, fault.Limit, "max_recordings")
	succeeds(operator.Stop(ctx, second.ID))(t)
	succeeds(start("third", 0))(t)
	isRefused(operator.Extend(ctx, second.ID))(t, fault.Limit, "max_recordings")

	follow := func() (*client.Reader, error) {
		return operator.Replay(ctx, first.ID, client.ReplayOptions{Follow: true})
	}
	defer succeeds(follow())(t).Close()
	last := succeeds(follow())(t)
	isRefused(follow())(t, fault.Limit, "max_replays")
	last.Close()
	harness.Eventually(t, "a closed replay to make room", func() error {
		reader, err := follow()
		if err == nil {
			reader.Close()
		}
		return err
	})

	for size, want := range map[int]int{32 << 10: http.StatusOK, 32<<10 + 1: http.StatusRequestEntityTooLarge} {
		body := fmt.Sprintf("%*s", size, `{"channel":"third","stream":1}`)
		if answer := succeeds(webTry(http.MethodPost, m.Listen, "/v1/recordings", body))(t); answer.status != want {
			t.Errorf("a request of %d bytes got %d %s", size, answer.status, answer.body)
		}
	}

	publisher := succeeds(operator.Publisher(ctx, first.ID, client.PublisherOptions{}))(t)
	succeeds(publisher.Publish(ctx, make([]byte, 16<<20)))(t)
	isRefused(publisher.Publish(ctx, make([]byte, 16<<20+1)))(t, fault.TooLarge, "max_message_size")
	harness.Must(t, publisher.Close(ctx))

	m.Stop()
	m.Flags = append(m.Flags, "--disk-reserve", "1000TiB")
	m.Start()
	publisher = succeeds(operator.Publisher(ctx, first.ID, client.PublisherOptions{}))(t)
	isRefused(publisher.Publish(ctx, []byte("one more")))(t, fault.DiskFull, "reserve")
	_ = publisher.Close(ctx) // it repeats the refusal
	succeeds(operator.Stop(ctx, first.ID))(t)
	harness.Must(t, operator.Purge(ctx, first.ID))
}

func TestOneHostCannotTakeEveryConnection(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--max-connections", "12", "--max-host-connections", "8"}})
	id, m, greedy := c.Record("orders", client.StartOptions{}), c.Members[0], harness.Host(t)
	wantLimit := func(from, setting string) {
		t.Helper()
		if status, body := dialRaw(t, from, m).upgrade("/v1/streams/publish"); status != http.StatusTooManyRequests || !strings.Contains(body, setting) {
			t.Fatalf("want a refusal that names %s, got %d %s", setting, status, body)
		}
	}
	var idle rawClient
	for range 8 {
		idle = dialRaw(t, greedy, m).publisher(id)
	}
	wantLimit(greedy, "max_host_connections")
	var producers []*harness.Producer
	for range 4 {
		producers = append(producers, c.Producer(id, harness.Load{}).Send(10))
	}
	wantLimit(c.Host, "max_connections")
	isRefused(c.Client().Publisher(c.Context(), id, client.PublisherOptions{}))(t, fault.Limit, "max_connections")

	// A member that is full of streams can still be operated, and still admits other members.
	c.WaitHealthy()
	if status, body := dialRaw(t, greedy, m).upgrade("/v1/peer/replay"); status != http.StatusSwitchingProtocols {
		t.Errorf("a member's stream got %d %s", status, body)
	}
	harness.Must(t, idle.Close())
	harness.WaitFor(t, "a closed stream to make room", func() bool {
		next := dialRaw(t, greedy, m)
		defer next.Close()
		status, _ := next.upgrade("/v1/streams/publish")
		return status == http.StatusSwitchingProtocols
	})

	for range 8 {
		stalled := dialRaw(t, greedy, m)
		stalled.send("POST /v1/recordings HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 100\r\n\r\n")
		if status, body := stalled.answer(); status != http.StatusContinue {
			t.Fatalf("a request within the limit got %d %s", status, body)
		}
	}
	extra := dialRaw(t, greedy, m)
	extra.send("GET /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n")
	if status, body := extra.answer(); status != http.StatusTooManyRequests || !strings.Contains(body, "8 requests from "+greedy) {
		t.Errorf("a request past the limit got %d %s", status, body)
	}
	if recording := succeeds(c.Client().Stop(c.Context(), id))(t); recording.ID != id {
		t.Errorf("stopped %+v", recording)
	}
	for _, p := range producers {
		p.Stop()
	}
	c.Intact(producers...)
}

func TestSilentSocketsShutOutNeitherClientsNorMembers(t *testing.T) {
	t.Parallel()
	const lobby, sockets = 256, 400
	c := harness.New(t, harness.Options{Flags: []string{"--max-connections", "32"}})
	id, noisy := c.Record("orders", client.StartOptions{}), harness.Host(t)
	p := c.Producer(id, harness.Load{}).Send(10)
	victim := c.Leader()
	victim.Kill()
	for _, m := range c.Awake() {
		before := openFiles(t, m.Process().Pid())
		var silent []rawClient
		for i := range sockets {
			if silent = append(silent, dialRaw(t, noisy, m)); i%2 == 0 {
				silent[i].send("GET /v1/status HTTP/1.1\r\nHo")
			}
		}
		for _, oldest := range silent[:sockets-lobby] {
			if _, err := oldest.in.ReadByte(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("a socket that had waited longest was not closed: %v", err)
			}
		}
		if grown := len(openFiles(t, m.Process().Pid())) - len(before); grown > lobby+50 {
			t.Errorf("%s has %d more files open", m.Name, grown)
		}
	}
	victim.Start()
	c.WaitHealthy()
	late := c.Producer(id, harness.Load{}).Send(10)
	p.Send(10).Stop()
	late.Stop()
	c.Intact(p, late)
}

func TestHalfSentBatchesShareABudget(t *testing.T) {
	t.Parallel()
	const tricklers, announced = 40, 16 << 20
	c := harness.New(t, harness.Options{Members: 1, Flags: []string{"--max-receive-memory", "40MiB"}})
	id, m, slow := c.Record("orders", client.StartOptions{}), c.Members[0], harness.Host(t)
	before, nearlyAll := m.Process().RSS(), make([]byte, announced-1)
	var stalled []rawClient
	for range tricklers {
		stalled = append(stalled, dialRaw(t, slow, m).publisher(id))
	}
	for _, s := range stalled {
		s.send(frameHeader(4, announced))
		go func() { _, _ = s.Write(nearlyAll) }() // ends when the member hangs up
	}

	// The other half of the budget is there for the other hosts.
	small, large := c.Producer(id, harness.Load{}).Send(100), c.Producer(id, harness.Load{Size: 1 << 20}).Send(3)
	peak, reasons := int64(0), map[string]int{}
	for _, s := range stalled {
		refusal := s.frame()
		peak = max(peak, m.Process().RSS())
		for _, reason := range []string{"max_receive_memory", "faster link"} {
			if refusal[4] == 3 && strings.Contains(refusal, reason) {
				reasons[reason]++
			}
		}
	}
	if waited, dropped := reasons["max_receive_memory"], reasons["faster link"]; waited == 0 || dropped == 0 || waited+dropped != tricklers {
		t.Errorf("the refusals were %v", reasons)
	}
	// The race detector multiplies what a process takes.
	if grown := peak - before; grown > tricklers*announced/4 && !harness.Race {
		t.Errorf("the member grew by %d MiB", grown>>20)
	}

	// What they held has come back: the host's next batch is read to its end, and judged.
	again := dialRaw(t, slow, m).publisher(id)
	again.send(frameHeader(4, announced) + string(bytes.Repeat([]byte{1}, announced)))
	if refusal := again.frame(); !strings.Contains(refusal, `"invalid"`) {
		t.Errorf("got %q", refusal)
	}
	small.Stop()
	large.Stop()
	c.Intact(small, large)
}
