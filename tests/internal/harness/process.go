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
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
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
	p := &Process{t: t, cmd: exec.Command(binary, command.Args...), exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TAPEDECK_") })
	p.cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0", "TAPEDECK_CLUSTER=unix:" + filepath.Join(buildDir, "nobody")}, command.Env)
	p.cmd.Dir, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = command.Dir, command.Stdin, &p.stdout, &p.stderr
	p.cmd.WaitDelay = 5 * time.Second
	Must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit code
		close(p.exited)
	}()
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

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Binary is the path of the clusterctl that the process was started from.
func (p *Process) Binary() string { return p.cmd.Path }

// Stdout is the output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Wait waits for the process to end by itself.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT)
		p.Signal(syscall.SIGCONT)
		<-p.exited
		p.t.Fatalf("clusterctl %q did not end within %v:\n%.60000s", p.cmd.Args[1:], Patience, p.Stderr())
	}
	return Result{p.Stdout(), p.Stderr(), p.cmd.ProcessState.ExitCode()}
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
	statm, err := os.ReadFile(p.proc("statm"))
	Must(p.t, err)
	var size, resident int64
	_, err = fmt.Sscan(string(statm), &size, &resident)
	Must(p.t, err)
	return resident * int64(os.Getpagesize())
}

func (p *Process) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", p.Pid(), name) }
