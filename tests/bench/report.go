package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/tapedeck/tapedeck/tests/internal/released"
)

type goal string

const atLeast, atMost goal = "at least", "at most"

// A target bounds the median ratio to another side. Against no side, it bounds the figure itself in
// every round. Without a goal, it only asks for the ratio.
type target struct {
	Against string  `json:"against,omitempty"`
	Goal    goal    `json:"goal,omitempty"`
	Bound   float64 `json:"bound,omitempty"`
}

type row struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Unit    string   `json:"unit"`
	Targets []target `json:"-"`
	Chart   bool     `json:"-"`
	// WithTLS, in a row of the chart, names the row that measures the same with TLS.
	WithTLS string `json:"-"`
}

type result struct {
	row
	Sides       map[string]series `json:"sides"`
	Comparisons []comparison      `json:"comparisons,omitempty"`
	PassBytes   int64             `json:"bytes_per_pass,omitempty"`
	// CPU is that of all the members together, without the client.
	CPU map[string]series `json:"member_cpu_seconds_per_gb,omitempty"`
}

type comparison struct {
	target
	Ratio   series `json:"ratio,omitzero"`
	Verdict string `json:"verdict,omitempty"`
}

type memorySample struct {
	Seconds   float64   `json:"seconds"`
	Mebibytes []float64 `json:"mib_by_member"`
}

type report struct {
	Suite     string         `json:"suite"`
	Began     time.Time      `json:"began"`
	Seconds   float64        `json:"seconds"`
	Machine   string         `json:"machine"`
	JetStream string         `json:"jetstream_version,omitempty"`
	Released  string         `json:"released_commit,omitempty"`
	Rounds    int            `json:"rounds"`
	Scale     float64        `json:"scale"`
	Results   []*result      `json:"rows"`
	Memory    []memorySample `json:"resident_memory,omitempty"`
	Failures  []string       `json:"failures,omitempty"`

	columns []string
}

func newReport(b *bench, name string, s *suite) *report {
	r := &report{Suite: name, Began: time.Now(), Rounds: b.rounds, Scale: b.scale, columns: s.columns,
		Machine: fmt.Sprintf("%d cores, %s/%s, %s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())}
	for _, t := range s.trials {
		for _, row := range t.rows {
			if b.wants(row.ID) {
				r.Results = append(r.Results, &result{row: row, Sides: map[string]series{}, CPU: map[string]series{}})
			}
		}
	}
	return r
}

func (r *report) put(id, side string, round int, value float64) {
	for _, result := range r.Results {
		if result.ID == id {
			result.Sides[side] = result.Sides[side].with(round+1, value)
		}
	}
}

func (r *report) putCost(id, side string, round int, passBytes int64, cpuPerGB float64) {
	for _, result := range r.Results {
		if result.ID == id {
			result.PassBytes, result.CPU[side] = passBytes, result.CPU[side].with(round+1, cpuPerGB)
		}
	}
}

func (r *report) finish() {
	r.Seconds = math.Round(time.Since(r.Began).Seconds())
	for _, result := range r.Results {
		for _, t := range result.Targets {
			result.Comparisons = append(result.Comparisons, t.judge(result.Sides[r.columns[0]], result.Sides[t.Against]))
		}
	}
	if r.measured(theirs) {
		r.JetStream = server.VERSION
	}
	if r.measured(lastRelease) {
		r.Released = released.Commit
	}
}

func (r *report) measured(side string) bool {
	return slices.ContainsFunc(r.Results, func(result *result) bool { return result.Sides[side].Rounds != nil })
}

func (t target) judge(own, other series) comparison {
	c := comparison{target: t, Ratio: own.over(other)}
	lowest, highest, measured := c.Ratio.Median, c.Ratio.Median, c.Ratio.Rounds != nil
	if t.Against == "" {
		lowest, highest, measured = own.Min, own.Max, own.Rounds != nil
	}
	switch {
	case t.Goal == "":
	case !measured:
		c.Verdict = "not measured"
	case t.Goal == atLeast && lowest >= t.Bound, t.Goal == atMost && highest <= t.Bound:
		c.Verdict = "met"
	default:
		c.Verdict = "MISSED"
	}
	return c
}

// figure has three significant digits, or all those before the point.
func figure(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func (s series) String() string {
	switch len(s.Rounds) {
	case 0:
		return "-"
	case 1:
		return figure(s.Median)
	}
	return fmt.Sprintf("%s (%s-%s)", figure(s.Median), figure(s.Min), figure(s.Max))
}

// cells are a comparison's part of a line in the table, where other is the figure that it is against.
func (c comparison) cells(other series) []string {
	var beside, ratio, bound string
	if c.Against != "" {
		beside = other.String()
	}
	if c.Ratio.Rounds != nil {
		ratio = figure(c.Ratio.Median) + "×"
	}
	if c.Goal != "" {
		bound = fmt.Sprintf("%s %s", c.Goal, figure(c.Bound))
	}
	return []string{c.Against, beside, ratio, bound, c.Verdict}
}

// shown lists the comparisons that have a target or a ratio, and then every other side that was measured.
func (r *report) shown(result *result) (shown []comparison) {
	for _, c := range result.Comparisons {
		if c.Goal != "" || c.Ratio.Rounds != nil {
			shown = append(shown, c)
		}
	}
	for _, side := range r.columns[1:] {
		compared := slices.ContainsFunc(shown, func(c comparison) bool { return c.Against == side })
		if !compared && result.Sides[side].Rounds != nil {
			shown = append(shown, comparison{target: target{Against: side}})
		}
	}
	if len(shown) == 0 {
		return []comparison{{}}
	}
	return shown
}

func (r *report) print(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "\nSuite %s: %s; rounds %d, scale %g, %gs.\nMedian (least-most). A ratio is the median of the rounds' ratios.\n\n",
		r.Suite, r.Machine, r.Rounds, r.Scale, r.Seconds)
	if r.Released != "" {
		fmt.Fprintf(&text, "The released members are of commit %.7s. ", r.Released)
		text.WriteString("The present Go client drives them, unless a row says \"own client\".\n\n")
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(cells ...[]string) { _, _ = fmt.Fprintln(table, strings.Join(slices.Concat(cells...), "\t")) }
	own := r.columns[0]
	line([]string{"row", "measure", own, "beside", "", "ratio", "target", ""})
	for _, result := range r.Results {
		cells := []string{result.ID, fmt.Sprintf("%s, %s", result.Title, result.Unit), result.Sides[own].String()}
		for _, c := range r.shown(result) {
			line(cells, c.cells(result.Sides[c.Against]))
			clear(cells)
		}
	}
	_ = table.Flush() // it writes to memory
	for _, failure := range r.Failures {
		fmt.Fprintln(&text, "FAILED", failure)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (r *report) save(stem string) error {
	encoded, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(stem+".json", append(encoded, '\n'), 0o644); err != nil {
		return err
	}
	if svg := r.chart(); svg != "" {
		return os.WriteFile(stem+".svg", []byte(svg), 0o644)
	}
	return nil
}
