package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

// TestMain lets this test binary stand in for clusterctl in a scratch cluster.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(Main())
	}
	os.Exit(m.Run())
}

// ctl runs commands in this process, against one cluster.
type ctl struct {
	*testing.T
	cluster string
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		addresses = append(addresses, loopback.ReserveFor(t).String())
	}
	return addresses
}

// single starts a single node in this process.
func single(t *testing.T, flags ...string) ctl {
	c := ctl{t, freeAddresses(t, 1)[0]}
	member := c.start(nil, append([]string{
		"serve", "--data", t.TempDir(), "--run-dir", t.TempDir(), "--listen", c.cluster,
	}, flags...)...)
	t.Cleanup(func() { member.interrupt().expect(0, "") })
	c.ok("status", "--wait", "30s")
	return c
}

// three starts three processes.
func three(t *testing.T) (ctl, *scratch.Cluster) {
	members, err := scratch.Start(scratch.Config{Executable: os.Args[0]})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, m := range members.Members() {
			if log, _ := os.ReadFile(m.LogFile); t.Failed() {
				t.Logf("%s:\n%s", m.Name, log)
			}
		}
		if err := members.Close(); err != nil {
			t.Error(err)
		}
	})
	c := ctl{t, strings.Join(members.Addresses(), ",")}
	c.ok("status", "--wait", "30s")
	return c, members
}

// output may be read while a command writes it.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type job struct {
	*testing.T
	args           []string
	stdout, stderr output
	cancel         context.CancelFunc
	code           chan int
}

func (c ctl) start(stdin io.Reader, args ...string) *job {
	ctx, cancel := context.WithCancel(context.Background())
	c.Cleanup(cancel)
	j := &job{T: c.T, args: args, cancel: cancel, code: make(chan int, 1)}
	go func() {
		j.code <- run(ctx, append([]string{"--cluster", c.cluster}, args...), stdin, &j.stdout, &j.stderr)
	}()
	return j
}

func (j *job) interrupt() *job {
	j.cancel()
	return j
}

// expect waits for the exit code and for words on standard error, and returns standard output.
func (j *job) expect(code int, words string) string {
	j.Helper()
	select {
	case got := <-j.code:
		if got != code || !strings.Contains(j.stderr.String(), words) {
			j.Fatalf("%q exited %d, want %d and %q\nstdout: %.2000s\nstderr: %s",
				j.args, got, code, words, &j.stdout, &j.stderr)
		}
	case <-time.After(time.Minute):
		j.Fatalf("%q did not exit\nstderr: %s", j.args, &j.stderr)
	}
	return j.stdout.String()
}

func (c ctl) feed(input string, args ...string) *job {
	return c.start(strings.NewReader(input), args...)
}

func (c ctl) run(args ...string) *job { return c.feed("", args...) }

func (c ctl) ok(args ...string) string {
	c.Helper()
	return c.run(args...).expect(0, "")
}

func (c ctl) prints(want string, args ...string) {
	c.Helper()
	if got := c.ok(args...); got != want {
		c.Fatalf("%q printed %.200q, want %.200q", args, got, want)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func (o *output) await(t *testing.T, words string) {
	t.Helper()
	eventually(t, words, func() bool { return strings.Contains(o.String(), words) })
}

func pipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		reader.Close()
		writer.Close()
	})
	return reader, writer
}
