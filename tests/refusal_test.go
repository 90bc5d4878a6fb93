package tests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// wantRefusal checks for exit code 1 and a last line that has all the words.
func wantRefusal(t *testing.T, got harness.Result, words ...string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(got.Stderr), "\n")
	for _, word := range words {
		if got.Code != 1 || !strings.Contains(lines[len(lines)-1], word) {
			t.Errorf("want exit code 1 and %q, got %+v", word, got)
		}
	}
}

// filesUnder returns the content of every file in a directory, by path.
func filesUnder(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	harness.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	}))
	return files
}

func TestBadRequestsAreRefusedWhileMembersKeepServing(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--max-message-size", "1KiB"}})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 100}).Start()

	atLimit := strings.Repeat("x", 1024) + "\n"
	wantRefusal(t, c.Run(atLimit+"x"+atLimit+"after\n", "record", "fills"), "message 2", "max_message_size", "1 message acknowledged")
	if got := c.MustRun("", "replay", "fills"); got != atLimit {
		t.Errorf("want only the message before the long one, got %q", got)
	}
	wantRefusal(t, c.Run("", "replay", "fills", "--from", "2"), "position 2", "out of range")
	if got := c.MustRun("", "replay", "fills", "--from", "1"); got != "" {
		t.Errorf("a replay from the end printed %q", got)
	}
	wantRefusal(t, c.Run("", "replay", "nonesuch"), `"nonesuch"`, "list")
	wantRefusal(t, c.Run("", "describe", "99"), "recording 99")

	noise := make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	upgrade := func(path string) string {
		return "GET " + path + " HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: tapedeck/1\r\n\r\n"
	}
	for _, m := range c.Members {
		for junk, want := range map[string]string{
			"hello\r\n\r\n": "400 Bad Request",
			"GET /nonesuch HTTP/1.1\r\nHost: localhost\r\n\r\n":                                                                "no route",
			"POST /v1/recordings HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{]": `"invalid"`,
			strings.Replace(upgrade("/v1/streams/replay"), "tapedeck/1", "tapedeck/2", 1):                                      `"newer_format"`,
			upgrade("/v1/streams/publish") + "\xff\xff\xff\xff\x01\x01\x00\x00":                                                `"too_large"`,
			upgrade("/v1/streams/publish") + "\x02\x00\x00\x00\x01\x02\x00\x00{}":                                              `"newer_format"`,
			upgrade("/v1/streams/replay") + "\x02\x00\x00\x00\x01\x01\x00\x00{]":                                               `"invalid"`,
			// Closing on unread bytes resets the connection, which may discard the answer.
			string(noise): "",
			upgrade("/v1/streams/publish") + string(noise): "",
			upgrade("/v1/peer/follow") + string(noise):     "",
			upgrade("/v1/peer/raft") + string(noise):       "",
		} {
			if answer := answerTo(t, m.Listen, junk, want); !strings.Contains(answer, want) {
				t.Errorf("%s answered %.100q with %q, want %s", m.Name, junk, answer, want)
			}
		}
	}

	p.WaitMore(10)
	p.Stop()
	if len(c.Awake()) != 3 {
		t.Error("a member has exited")
	}
	c.Intact(p)
}

// answerTo sends bytes to a port, and reads until the wanted text, if any, or the connection's end.
func answerTo(t *testing.T, address, junk, want string) string {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	harness.Must(t, err)
	defer conn.Close()
	harness.Must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, _ = io.WriteString(conn, junk) // the member may hang up first
	var answer []byte
	for chunk := make([]byte, 4096); err == nil && (want == "" || !bytes.Contains(answer, []byte(want))); {
		var size int
		size, err = conn.Read(chunk)
		answer = append(answer, chunk[:size]...)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s kept the connection open after %.100q", address, junk)
	}
	return string(answer)
}

func TestADataDirectoryThatIsNotOursToUseIsRefusedByName(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 100}).Start()
	m := c.Members[0]

	second := harness.Run(t, "", "serve", "--name", m.Name, "--data", m.DataDir, "--run-dir", m.RunDir, "--listen", c.FreeAddress())
	wantRefusal(t, second, m.DataDir, fmt.Sprint(m.Process().Pid()))
	p.WaitMore(10)

	m.Stop()
	format := filepath.Join(m.DataDir, "FORMAT")
	harness.Must(t, os.WriteFile(format, []byte("tapedeck 2\n"), 0o600))
	before := filesUnder(t, m.DataDir)
	wantRefusal(t, m.Spawn().Wait(), m.DataDir, "format version 2")
	if !maps.Equal(before, filesUnder(t, m.DataDir)) {
		t.Error("a directory of a newer format was changed")
	}
	harness.Must(t, os.WriteFile(format, []byte("tapedeck 1\n"), 0o600))

	other := harness.New(t, harness.Options{Members: 1})
	theirs := other.Producer(other.Record("orders", client.StartOptions{}), harness.Load{Size: 100}).Send(10)
	stranger, theirCluster := other.Members[0], other.WaitHealthy().ClusterID
	stranger.Stop()
	ours := m.DataDir
	m.DataDir = stranger.DataDir
	refused := m.Spawn()
	// If the others are slow to answer its greeting, it starts, and then nobody takes it for n1.
	harness.WaitFor(t, "the stranger's verdict", func() bool { return refused.Exited() || strings.Contains(refused.Stderr(), `"serving"`) })
	if refused.Exited() {
		wantRefusal(t, refused.Wait(), stranger.DataDir, string(theirCluster))
	}
	p.WaitMore(10)
	m.Kill()

	m.DataDir = ours
	harness.Start(m, stranger)
	c.WaitHealthy()
	p.Stop()
	c.Intact(p)
	other.Intact(theirs)
}

func TestAMemberOfAnotherClusterAtAKnownAddressIsLeftAlone(t *testing.T) {
	t.Parallel()
	c, other := harness.New(t, harness.Options{}), harness.New(t, harness.Options{Members: 1})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 100}).Start()
	gone, stranger := c.Members[0], other.Members[0]
	gone.Kill()
	stranger.Stop()
	stranger.Listen, stranger.Address = gone.Listen, gone.Address
	stranger.Start()
	theirs := other.Producer(other.Record("orders", client.StartOptions{}), harness.Load{Size: 100}).Send(10)

	p.WaitMore(50)
	c.WaitStatus("n1 to count as down", func(s client.Status) bool {
		return s.Health == client.Degraded && s.Members[0].State == client.MemberDown
	})
	other.WaitStatus("the stranger to say who is calling", func(s client.Status) bool {
		return s.Health == client.Degraded && strings.Contains(strings.Join(s.Problems, ""), "which is calling for it")
	})
	if got := replayed(t, other.Client(), theirs.Recording, client.ReplayOptions{}); len(got) != 10 {
		t.Errorf("the stranger has %d messages", len(got))
	}
	if got := c.Run("", "status"); got.Code != 3 || !strings.Contains(got.Stderr, "lead to two clusters") {
		t.Errorf("a new client with both in its list got %+v", got)
	}

	stranger.Stop()
	gone.Start()
	c.WaitHealthy()
	p.Stop()
	c.Intact(p)
}
