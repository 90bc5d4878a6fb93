package access

import (
	"slices"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// Watched is the last good value of some files. One goroutine may call Refresh, and any Current.
type Watched[T any] struct {
	paths []string
	parse func(texts []string) (T, error)
	// salvage, if set, gives the value for files that are bad, or for no texts if they are unreadable.
	salvage func(texts []string) T
	current atomic.Pointer[T]
	problem atomic.Pointer[error]

	loaded, seen []string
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

// Problem returns why the files could not be loaded, for as long as that lasts.
func (w *Watched[T]) Problem() error {
	if problem := w.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// Refresh takes up a change once two calls in a row have seen it, since a file that is being written
// may well parse. A bad change is an error only the first time. It leaves the value as it was, unless
// some of it can be salvaged.
func (w *Watched[T]) Refresh() (changed bool, err error) {
	texts, err := w.read()
	settled := slices.Equal(texts, w.seen)
	w.seen = texts
	// Running out of descriptors says nothing about the files.
	if !settled || vfs.OutOfDescriptors(err) {
		return false, nil
	}
	before := w.Problem()
	if err == nil && (before != nil || !slices.Equal(texts, w.loaded)) {
		err = w.load(texts)
		changed = err == nil
	}
	if err == nil {
		w.problem.Store(nil)
		return changed, nil
	}
	w.problem.Store(new(err))
	if w.salvage != nil && !slices.Equal(texts, w.loaded) {
		w.loaded, changed = texts, true
		w.current.Store(new(w.salvage(texts)))
	}
	if before != nil && before.Error() == w.Problem().Error() {
		return changed, nil
	}
	return changed, w.Problem()
}

func (w *Watched[T]) read() ([]string, error) {
	var texts []string
	for _, path := range w.paths {
		text, err := credfile.ReadText(path)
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
