package cli

import (
	"io"
	"math"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/mattn/go-runewidth"
	"golang.org/x/sys/unix"
)

const (
	green, yellow, red, plain = "\x1b[1;32m", "\x1b[1;33m", "\x1b[1;31m", "\x1b[0m"

	home, eraseScreen, eraseRight, eraseBelow = "\x1b[H", "\x1b[2J", "\x1b[K", "\x1b[J"
)

func takesEscapes(stream io.Writer) bool { return isTerminal(stream) && os.Getenv("TERM") != "dumb" }

func takesColor(stream io.Writer) bool { return takesEscapes(stream) && os.Getenv("NO_COLOR") == "" }

// screen draws each frame over the last. Erasing first would flicker, and fill the scrollback.
type screen struct {
	terminal *os.File
	drawn    bool
}

// newScreen returns nil for a stream that cannot be drawn on.
func newScreen(stream io.Writer) *screen {
	if !takesEscapes(stream) {
		return nil
	}
	return &screen{terminal: stream.(*os.File)}
}

// size is asked for anew each time, so that a resize needs no signal.
func (s *screen) size() (rows, columns int) {
	size, err := unix.IoctlGetWinsize(int(s.terminal.Fd()), unix.TIOCGWINSZ)
	if err != nil || size.Row == 0 || size.Col == 0 {
		return math.MaxUint16, math.MaxUint16
	}
	return int(size.Row), int(size.Col)
}

// rows leaves one for the cursor.
func (s *screen) rows() int {
	rows, _ := s.size()
	return max(rows-1, 1)
}

func (s *screen) columns() int {
	_, columns := s.size()
	return columns
}

// wrap breaks lines between words, and within a word only if that is wider than a row.
func wrap(text string, width int) (rows []string) {
	for line := range strings.Lines(text) {
		row, used := "", 0
		for word := range strings.SplitAfterSeq(strings.TrimSuffix(line, "\n"), " ") {
			if used > 0 && used+runewidth.StringWidth(strings.TrimSuffix(word, " ")) > width {
				rows, row, used = append(rows, strings.TrimRight(row, " ")), "", 0
			}
			if used == 0 {
				pieces := strings.Split(runewidth.Wrap(word, width), "\n")
				rows, word = append(rows, pieces[:len(pieces)-1]...), pieces[len(pieces)-1]
			}
			row, used = row+word, used+runewidth.StringWidth(word)
		}
		rows = append(rows, row)
	}
	return rows
}

// frame returns what to write to show the text, or as much of its top as fits.
func (s *screen) frame(text string) string {
	// The last column stays empty, because terminals disagree on where the cursor is after it.
	rows := wrap(text, s.columns()-1)
	frame := home + strings.Join(rows[:min(len(rows), s.rows())], eraseRight+"\n") + eraseRight + "\n" + eraseBelow
	if !s.drawn {
		frame, s.drawn = eraseScreen+frame, true
	}
	return frame
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}
