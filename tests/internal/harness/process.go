package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

var crashed = regexp.MustCompile(`WARNING: DATA RACE|(?m:^panic: |^fatal error: )|http: panic serving`)

// Command is one run of clusterctl.
type Command struct {
	Args  []string
	Stdin io.Reader // nil is empty; an *os.File is handed over as it is
	Env   []string  // KEY=VALUE; no TAPEDECK_ variable is inherited
	Dir   string
	// Binary is the clusterctl to run. Empty means that of the present tree.
	Binary string
}

// Result is what an ended command left. Code is -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Process is a running clusterctl. A data race or a panic in it fails the test.
type Process struct {
	*process.Process
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
}

// buffer joins its parts only when asked. Under the race detector, regrowing one large slice is slow
// enough to hold up the process that writes.
type buffer struct {
	mu    sync.Mutex
	parts []string
}

func (b *buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parts = append(b.parts, string(data))
	return len(data), nil
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parts = []string{strings.Join(b.parts, "")}
	return b.parts[0]
}

// Spawn starts clusterctl. Unless told of a cluster, it finds none, rather than the default one.
func Spawn(t testing.TB, command Command) *Process {
	t.Helper()
	binary := command.Binary
	if binary == "" {
		binary = Binary(t)
	}
	cmd := exec.Command(binary, command.Args...)
	p := &Process{t: t, cmd: cmd}
	nobody := "TAPEDECK_CLUSTER=unix:" + filepath.Join(buildDir, "nobody")
	cmd.Env = slices.Concat(process.Environ(), []string{"GORACE=atexit_sleep_ms=0", nobody}, command.Env)
	cmd.Dir = command.Dir
	cmd.Stdin, cmd.Stdout, cmd.Stderr = command.Stdin, &p.stdout, &p.stderr
	cmd.WaitDelay = 5 * time.Second
	var err error
	p.Process, err = process.Start(cmd)
	Must(t, err)
	t.Cleanup(func() {
		p.Kill()
		if at := crashed.FindStringIndex(p.Stderr()); at != nil {
			t.Errorf("clusterctl %q crashed:\n%.8000s", command.Args, p.Stderr()[at[0]:])
		}
	})
	return p
}

// Run runs clusterctl to its end, with no cluster.
func Run(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	return Spawn(t, Command{Args: args, Stdin: strings.NewReader(stdin)}).Wait()
}

// Binary is the path of the clusterctl that the process was started from.
func (p *Process) Binary() string { return p.cmd.Path }

// Stdout is the output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.Process.Signal(signal) }

// Wait waits for the process to end by itself.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.Done():
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT)
		p.Signal(syscall.SIGCONT)
		<-p.Done()
		p.t.Fatalf("clusterctl %q did not end within %v:\n%.60000s", p.cmd.Args[1:], Patience, p.Stderr())
	}
	return Result{p.Stdout(), p.Stderr(), p.State().ExitCode()}
}

// Freeze sends SIGSTOP, and returns once every thread has stopped.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	WaitFor(p.t, "the process to freeze", func() bool {
		threads, _ := filepath.Glob(p.proc("task/*/status"))
		return !slices.ContainsFunc(threads, func(path string) bool {
			status, err := os.ReadFile(path)
			return err == nil && !strings.Contains(string(status), "State:\tT")
		})
	})
}

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// RSS is the process's resident memory in bytes.
func (p *Process) RSS() int64 {
	p.t.Helper()
	resident, err := p.Memory("VmRSS")
	Must(p.t, err)
	return resident
}

func (p *Process) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", p.Pid(), name) }
