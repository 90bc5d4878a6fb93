package access

import (
	"slices"
	"sync/atomic"
)

// Watched is the last good value of some files. One goroutine may call Refresh, and any Current.
type Watched[T any] struct {
	paths   []string
	parse   func(texts []string) (T, error)
	current atomic.Pointer[T]

	loaded, seen []string
	reported     string
}

func watch[T any](parse func([]string) (T, error), paths ...string) (*Watched[T], error) {
	w := &Watched[T]{paths: paths, parse: parse}
	texts, err := w.read()
	if err != nil {
		return nil, err
	}
	return w, w.load(texts)
}

// Current returns the value in force.
func (w *Watched[T]) Current() T { return *w.current.Load() }

// Refresh takes up a change once two calls in a row have seen it, since a file that is being written
// may well parse. A bad change is an error only the first time, and leaves the value as it was.
func (w *Watched[T]) Refresh() (changed bool, err error) {
	texts, err := w.read()
	settled := slices.Equal(texts, w.seen)
	w.seen = texts
	switch {
	case !settled:
		return false, nil
	case err != nil:
	case slices.Equal(texts, w.loaded):
	default:
		err = w.load(texts)
		changed = err == nil
	}
	switch {
	case err == nil:
		w.reported = ""
	case err.Error() == w.reported:
		err = nil
	default:
		w.reported = err.Error()
	}
	return changed, err
}

func (w *Watched[T]) read() ([]string, error) {
	var texts []string
	for _, path := range w.paths {
		text, err := readText(path)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func (w *Watched[T]) load(texts []string) error {
	value, err := w.parse(texts)
	if err == nil {
		w.loaded = texts
		w.current.Store(&value)
	}
	return err
}
