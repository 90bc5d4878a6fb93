package scratch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
)

// Member is one member, over all its restarts.
type Member struct {
	Name, Address    string
	DataDir, LogFile string
	// RunDir is empty in a kept cluster, whose members use their default.
	RunDir string
	// Command is the serve line that Start runs.
	Command []string

	listen    string // differs from Address behind a proxy
	stallFile string // exists while the disk stalls
	process   *exec.Cmd
	exited    chan struct{}
	ended     bool // by Kill or Stop
}

// Start starts the member, or restarts one that has exited. The process does not outlive this one.
func (m *Member) Start() error {
	if m.Running() {
		return fmt.Errorf("%s is already running", m.Name)
	}
	log, err := os.OpenFile(m.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	defer log.Close()
	process := exec.Command(m.Command[0], slices.Concat(m.Command[1:], []string{"--tethered"})...)
	process.Stdout, process.Stderr = log, log
	// Settings meant for a real member on this host must not reach it.
	process.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, settings.Prefix)
	})
	if runtime.GOOS != "linux" {
		// Only Linux tells a member which user is calling, and without that it would serve nobody.
		process.Env = append(process.Env, settings.Prefix+"INSECURE=true")
	}
	// In its own group it misses the terminal's Ctrl-C, and the kernel hangs it up if it is orphaned while frozen.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// However this process dies, the pipe closes, and that ends a tethered member.
	if _, err := process.StdinPipe(); err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return fmt.Errorf("starting %s: %w", m.Name, err)
	}
	exited := make(chan struct{})
	m.process = process
	m.exited = exited
	m.ended = false
	go func() {
		_ = process.Wait() // the outcome is in ProcessState
		close(exited)
	}()
	return nil
}

// PID is the id of the member's latest process.
func (m *Member) PID() int { return m.process.Process.Pid }

// Running reports whether the member has a process, frozen or not.
func (m *Member) Running() bool {
	select {
	case <-m.exited:
		return false
	default:
		return m.process != nil
	}
}

// Kill sends SIGKILL and waits for the process to be gone.
func (m *Member) Kill() {
	if m.Running() {
		m.ended = true
		_ = m.process.Process.Kill() // it may have just exited
		<-m.exited
	}
}

// Stop shuts the member down cleanly, and kills it if that takes too long.
func (m *Member) Stop() error {
	const patience = 30 * time.Second
	if !m.Running() {
		return nil
	}
	m.ended = true
	_ = m.process.Process.Signal(syscall.SIGTERM) // it may have just exited
	_ = m.Thaw()
	select {
	case <-m.exited:
	case <-time.After(patience):
		m.Kill()
	}
	if !m.process.ProcessState.Success() {
		return m.epitaph()
	}
	return nil
}

// Freeze suspends the process, as a long pause would.
func (m *Member) Freeze() error { return m.process.Process.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen process go on.
func (m *Member) Thaw() error { return m.process.Process.Signal(syscall.SIGCONT) }

// Crashed says how the process ended, if it has ended without Kill or Stop.
func (m *Member) Crashed() error {
	if m.process == nil || m.Running() || m.ended {
		return nil
	}
	return m.epitaph()
}

func (m *Member) epitaph() error {
	if m.process.ProcessState.ExitCode() <= 0 {
		return fmt.Errorf("%s has ended (%v)", m.Name, m.process.ProcessState)
	}
	return fmt.Errorf("%s has ended (%v): %s", m.Name, m.process.ProcessState, m.lastWords())
}

// lastWords is the first line of a panic near the end of the log, or else the log's last line.
func (m *Member) lastWords() string {
	const tailSize = 64 << 10
	log, err := os.Open(m.LogFile)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	_, _ = log.Seek(-tailSize, io.SeekEnd) // a shorter log is read from its start
	tail, _ := io.ReadAll(log)
	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	for _, line := range slices.Backward(lines) {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "clusterctl: ") {
			return line
		}
	}
	return lines[len(lines)-1]
}
