// Command bench measures Tapedeck side by side with the floor, a bare relay that shows what the
// machine allows, with NATS JetStream and with its own last release. Each runs as real processes on
// loopback. Linux only.
//
//	go run . [-rounds 5] [-only ROW,...] [-skip-jetstream] [-skip-released]
//	go run . -suite growth|soak|sites
//	go run . -suite cold [-store s3://BUCKET/PREFIX]
//
// It exits 1 if a measurement or a check fails. A missed target is only reported. MB means 10^6
// bytes of payload. Data goes under $TMPDIR, and is removed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/released"
)

// roles are the other programs that this executable can be, named by its first argument.
var roles = map[string]func(args []string) error{"floor-node": floorNode, "nats-server": natsServer, "spin": spin}

var suites = map[string]*suite{
	"speed":  &speedSuite,
	"growth": &growthSuite,
	"soak":   &soakSuite,
	"cold":   &coldSuite,
	"sites":  &sitesSuite,
}

// bench is one run: its options, and where its processes keep their files.
type bench struct {
	rounds        int
	only          []string
	skipJetStream bool
	withReleased  bool
	scale         float64
	soakFor       time.Duration
	store         string

	self, clusterctl   string
	releasedClusterctl string
	dir, runDir        string
}

func main() {
	log.SetFlags(log.Ltime)
	var err error
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		err = roles[os.Args[1]](os.Args[2:])
	} else {
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := &bench{}
	name := flag.String("suite", "speed", "speed, growth, soak, cold or sites")
	out := flag.String("out", "../../docs/bench", "folder for SUITE.json and the chart")
	only := flag.String("only", "", "measure only these `rows`, with commas between them")
	flag.IntVar(&b.rounds, "rounds", 0, "how often to measure each row (default: speed 5, others 3)")
	flag.BoolVar(&b.skipJetStream, "skip-jetstream", false, "leave JetStream out")
	skipReleased := flag.Bool("skip-released", false, "leave out the last release, which needs the git history")
	flag.Float64Var(&b.scale, "scale", 1, "multiply sizes and times by this; 0.02 is a smoke test")
	flag.DurationVar(&b.soakFor, "duration", 5*time.Minute, "how long the soak lasts")
	flag.StringVar(&b.store, "store", "",
		"the `URL` under which the cold suite leaves its objects; S3 needs AWS_ENDPOINT_URL (default: a temporary folder)")
	flag.Parse()
	s := suites[*name]
	switch {
	case s == nil || flag.NArg() > 0:
		return errors.New("choose a suite with -suite speed, growth, soak, cold or sites")
	case b.rounds < 0 || !(b.scale > 0) || b.soakFor < time.Second:
		return errors.New("-rounds and -scale must be above zero, and -duration at least 1s")
	case b.rounds == 0:
		b.rounds = s.rounds
	}
	b.withReleased = s == &speedSuite && !*skipReleased
	if b.withReleased {
		s = s.besideReleased()
	}
	if *only != "" {
		b.only = strings.Split(*only, ",")
	}
	if err := s.checkRows(b.only); err != nil {
		return err
	}
	if err := os.MkdirAll(*out, 0o755); err != nil {
		return err
	}

	// A closed output must not end the run before it has cleaned up. Nor is SIGPIPE a reason to stop, since a write
	// to a member that was killed raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir), os.RemoveAll(b.runDir)) }()
	if err := b.prepare(ctx); err != nil {
		return err
	}
	r := b.measure(ctx, *name, s)
	if err := r.print(os.Stdout); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return errors.New("interrupted; no file was written")
	}
	if err := r.save(filepath.Join(*out, *name)); err != nil {
		return err
	}
	if len(r.Failures) > 0 {
		return fmt.Errorf("%d of the measurements failed", len(r.Failures))
	}
	return nil
}

func (b *bench) prepare(ctx context.Context) (err error) {
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "tapedeck-bench-"); err != nil {
		return err
	}
	if b.runDir, err = os.MkdirTemp("/dev/shm", "tapedeck-bench-"); err != nil {
		return err
	}
	b.clusterctl = filepath.Join(b.dir, "clusterctl")
	build := exec.CommandContext(ctx, "go", "build", "-race=false", "-o", b.clusterctl, "./cluster/cmd/clusterctl")
	build.Dir, build.Stderr = "../..", os.Stderr
	build.Env = append(os.Environ(), "GOTMPDIR="+b.dir)
	if err := build.Run(); err != nil {
		return fmt.Errorf("building clusterctl, which needs tests/bench as the working directory: %w", err)
	}
	if b.withReleased {
		b.releasedClusterctl, err = released.Build(ctx, b.dir)
	}
	if errors.Is(err, released.ErrNoHistory) {
		return fmt.Errorf("%w; use a full clone, or pass -skip-released", err)
	}
	return err
}

// messages is how many messages of a size make up that many bytes, after scaling.
func (b *bench) messages(bytes float64, size int) int64 {
	return max(1, int64(bytes*b.scale)/int64(size))
}

func (b *bench) scaled(d time.Duration) time.Duration {
	return max(20*time.Millisecond, time.Duration(float64(d)*b.scale))
}
