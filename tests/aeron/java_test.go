//go:build aeron

// Package aeron tries the Aeron door with stock Aeron, from the jar that AERON_JAR names. Run it with
// "make test-aeron".
package aeron

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
)

func TestMain(m *testing.M) { harness.Main(m) }

// jvm starts Java programs on the stock jar and on those in the folder "java".
type jvm struct {
	t         testing.TB
	classPath string
	// token is sent as the credentials.
	token string
}

func newJVM(t testing.TB) jvm {
	t.Helper()
	jar := os.Getenv("AERON_JAR")
	if jar == "" {
		t.Fatal("set AERON_JAR to the full path of aeron-all-1.52.2.jar")
	}
	sources, err := filepath.Glob("java/*.java")
	harness.Must(t, err)
	classes := t.TempDir()
	arguments := append([]string{"-proc:none", "-cp", jar, "-d", classes}, sources...)
	_, err = process.Output(exec.CommandContext(t.Context(), "javac", arguments...))
	harness.Must(t, err)
	return jvm{t: t, classPath: jar + ":" + classes}
}

// in returns the same JVM for a subtest.
func (j jvm) in(t testing.TB) jvm {
	j.t = t
	return j
}

// program is a Java program that runs.
type program struct {
	t       testing.TB
	process *process.Process
	stdin   io.Writer
	lines   *bufio.Scanner // of both of its outputs
	printed strings.Builder
}

// start takes properties, a class and its arguments.
func (j jvm) start(arguments ...string) *program {
	j.t.Helper()
	// A media driver that is killed cannot remove its own folder.
	driverDir, err := os.MkdirTemp("/dev/shm", "tapedeck-test-")
	harness.Must(j.t, err)
	j.t.Cleanup(func() { _ = os.RemoveAll(driverDir) })
	// The programs bind ports of their own on 127.0.0.1, so two runs on one machine must not choose the same.
	const firstPort, portsEach, ranges = 10_000, 250, 40
	common := []string{
		"--add-opens", "java.base/jdk.internal.misc=ALL-UNNAMED", "-cp", j.classPath,
		fmt.Sprintf("-Dports=%d", firstPort+portsEach*(os.Getpid()%ranges)),
		"-Daeron.dir=" + filepath.Join(driverDir, "driver"),
		"-Ddriver=" + os.Getenv("AERON_DIR"),
	}
	cmd := exec.Command("java", slices.Concat(common, arguments)...)
	cmd.Env = append(process.Environ(), "ARCHIVE_TOKEN="+j.token)
	stdin, err := cmd.StdinPipe()
	harness.Must(j.t, err)
	output, written, err := os.Pipe()
	harness.Must(j.t, err)
	defer written.Close()
	cmd.Stdout, cmd.Stderr = written, written

	started, err := process.Start(cmd)
	harness.Must(j.t, err)
	j.t.Cleanup(func() {
		started.Kill()
		_ = output.Close()
	})
	return &program{t: j.t, process: started, stdin: stdin, lines: bufio.NewScanner(output)}
}

// await returns the rest of the next line that begins with a word.
func (p *program) await(word string) string {
	p.t.Helper()
	for p.lines.Scan() {
		fmt.Fprintln(&p.printed, p.lines.Text())
		if rest, found := strings.CutPrefix(p.lines.Text(), word+" "); found {
			return rest
		}
	}
	p.t.Fatalf("the program ended without saying %q:\n%s", word, &p.printed)
	return ""
}

func (p *program) tell(line string) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.stdin, line)
	harness.Must(p.t, err)
}

// succeeds waits for the program to exit 0, and returns all that it has printed.
func (p *program) succeeds() string {
	p.t.Helper()
	for p.lines.Scan() {
		fmt.Fprintln(&p.printed, p.lines.Text())
	}
	if !p.process.State().Success() {
		p.t.Fatalf("the program failed:\n%s", &p.printed)
	}
	return p.printed.String()
}

// passes waits for a program to pass all of its cases, and logs its count of them.
func (p *program) passes() {
	p.t.Helper()
	printed := strings.TrimSpace(p.succeeds())
	p.t.Log(printed[strings.LastIndex(printed, "\n")+1:])
}

// stockArchive starts Aeron's own archive, and returns its control address.
func (j jvm) stockArchive() (control string) {
	j.t.Helper()
	host := harness.Host(j.t)
	control = host + ":8010"
	j.start(
		"-Daeron.archive.dir="+j.t.TempDir(),
		"-Daeron.archive.control.channel=aeron:udp?endpoint="+control,
		"-Daeron.archive.replication.channel=aeron:udp?endpoint="+host+":0",
		"-Daeron.term.buffer.sparse.file=true",
		// With a thread for each job, its threads would fight over a small machine's cores.
		"-Daeron.threading.mode=SHARED", "-Daeron.archive.threading.mode=SHARED",
		"StockArchive",
	).await("ready")
	return control
}
