package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
)

var (
	faultsFlag     = flag.Int("faults", 0, "how many faults to inject (default: one short round)")
	durationFlag   = flag.Duration("duration", 0, "begin rounds for so much real time, however many faults that makes")
	roundFlag      = flag.Int("round", 120, "how many faults a round has; more pile up, but take longer to check")
	seedFlag       = flag.Uint64("seed", 0, "the first round's seed; each later round takes the next (default: random)")
	repeatFlag     = flag.Bool("repeat", false, "give every round the same seed")
	kindsFlag      = flag.String("kinds", "", "inject only the kinds of fault that match this regular expression")
	processesFlag  = flag.Int("processes", runtime.NumCPU(), "how many rounds run at once; 0 runs them in this process")
	failuresFlag   = flag.Int("failures", 1, "stop after so many rounds have failed")
	debugFlag      = flag.Bool("debug", false, "keep the members' debug lines too")
	standstillFlag = flag.Duration("standstill", 5*time.Minute, "how much real time one round may take")
	workerFlag     = flag.Bool("worker", false, "run the rounds that another process names")
)

func logLevel() zerolog.Level {
	if *debugFlag {
		return zerolog.DebugLevel
	}
	return zerolog.InfoLevel
}

func TestCampaign(t *testing.T) {
	switch {
	case *workerFlag:
		serveRounds(t)
	case *faultsFlag == 0 && *durationFlag == 0:
		runShortRound(t)
	default:
		runCampaign(t)
	}
}

// runShortRound has one episode, and a switch there and back. The trials have tests of their own.
func runShortRound(t *testing.T) {
	r := newRound(cmp.Or(*seedFlag, 3))
	r.full = true
	r.play(t, func() {
		r.dealFaults()
		r.episode()
		r.heal()
		for range 2 {
			primary := r.site
			r.world.must(r.Promote(r.calls, r.standby.operator))
			r.heal()
			if r.site == primary {
				r.t.Fatalf("site %s is still the primary", r.name)
			}
			r.pass(time.Second)
		}
	})
	c := r.tally.Coverage
	if slices.Contains([]int{c.Rolls, c.Commits, c.Crossings, c.Refusals, c.Played, c.SetAside}, 0) {
		t.Errorf("the load has left something out: %v", c)
	}
	t.Log(c)
}

// campaign hands out seeds, and adds up what their rounds did.
type campaign struct {
	began    time.Time
	mu       sync.Mutex
	nextSeed uint64
	total    tally
}

func runCampaign(t *testing.T) {
	c := &campaign{began: time.Now(), nextSeed: cmp.Or(*seedFlag, uint64(rand.Uint32())), total: newTally()}
	fmt.Printf("from seed %d\n", c.nextSeed)
	if *processesFlag == 0 {
		for seed, more := c.next(); more; seed, more = c.next() {
			c.add(runRound(t, seed, *roundFlag))
		}
	}
	var workers sync.WaitGroup
	for range *processesFlag {
		workers.Go(func() {
			if err := c.driveWorker(); err != nil {
				t.Error(err)
			}
		})
	}
	workers.Wait()
	c.total.print(time.Since(c.began))
	if len(c.total.Failed) > 0 {
		t.Fail()
	}
}

func (c *campaign) next() (seed uint64, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	seed = c.nextSeed
	if !*repeatFlag {
		c.nextSeed++
	}
	isOver := c.total.faults() >= *faultsFlag
	if *durationFlag != 0 {
		isOver = time.Since(c.began) >= *durationFlag
	}
	return seed, !isOver && len(c.total.Failed) < *failuresFlag
}

func (c *campaign) add(round tally) {
	const reportEvery = 10_000
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.total.faults()
	c.total.add(round)
	for _, seed := range round.Failed {
		fmt.Printf("seed %d has failed; the details follow at the end\n", seed)
	}
	if now := c.total.faults(); now/reportEvery > before/reportEvery {
		fmt.Printf("%d faults so far\n", now)
	}
}

// driveWorker runs rounds in a process that has one core. A bubble's goroutines mostly take turns,
// so handing them between cores would cost more than it gains.
func (c *campaign) driveWorker() error {
	results, resultsEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer results.Close()
	worker := exec.Command(os.Args[0], append(os.Args[1:], "-worker", "-test.v=false", "-test.run=^TestCampaign$")...)
	worker.Env = append(append([]string{"GOMAXPROCS=1"}, os.Environ()...), "GOGC=800")
	worker.Stdout, worker.Stderr, worker.ExtraFiles = os.Stdout, os.Stderr, []*os.File{resultsEnd}
	seeds, err := worker.StdinPipe()
	if err != nil {
		return err
	}
	if err := errors.Join(worker.Start(), resultsEnd.Close()); err != nil {
		return err
	}

	decoder := json.NewDecoder(results)
	for seed, more := c.next(); more; seed, more = c.next() {
		var round tally
		_, sendErr := fmt.Fprintln(seeds, seed)
		if errors.Join(sendErr, decoder.Decode(&round)) != nil {
			c.add(tally{Failed: []uint64{seed}})
			return fmt.Errorf("the process that ran seed %d has ended (%w); %s", seed, worker.Wait(), rerun(seed))
		}
		c.add(round)
	}
	return errors.Join(seeds.Close(), worker.Wait())
}

// serveRounds is the other end of driveWorker.
func serveRounds(t *testing.T) {
	results := json.NewEncoder(os.NewFile(3, "results"))
	for {
		var seed uint64
		_, err := fmt.Fscanln(os.Stdin, &seed)
		if errors.Is(err, io.EOF) {
			return
		}
		if err == nil {
			err = results.Encode(runRound(t, seed, *roundFlag))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}
