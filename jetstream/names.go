package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

func checkStreamName(name string) error {
	switch {
	case name == "":
		return ErrStreamNameRequired
	case !api.IsName(name):
		return fmt.Errorf("%w: %q", ErrInvalidStreamName, name)
	}
	return nil
}

// consumerEndpoint returns the endpoint of an operation on one consumer, if
// both names are valid.
func consumerEndpoint(operation, stream, name string) (string, error) {
	switch err := checkStreamName(stream); {
	case err != nil:
		return "", err
	case name == "":
		return "", fmt.Errorf("%w: name is required", ErrInvalidConsumerName)
	case !api.IsName(name):
		return "", fmt.Errorf("%w: %q", ErrInvalidConsumerName, name)
	}
	return "CONSUMER." + operation + "." + stream + "." + name, nil
}

// checkFilter refuses what is no subject, and what JSON would turn into another.
func checkFilter(subject string) error {
	switch {
	case subject == "":
		return fmt.Errorf("%w: subject cannot be empty", ErrInvalidSubject)
	case !api.IsFilter(subject):
		return fmt.Errorf("%w: %q", ErrInvalidSubject, subject)
	}
	return nil
}

// checkOptionalFilter is checkFilter where the empty string stands for all subjects.
func checkOptionalFilter(subject string) error {
	if subject == "" {
		return nil
	}
	return checkFilter(subject)
}

// checkUTF8 refuses the subjects of a config that JSON would turn into others.
// The server judges the rest, and has an error code for each fault.
func checkUTF8(subjects ...string) error {
	for _, subject := range subjects {
		if !utf8.ValidString(subject) {
			return fmt.Errorf("%w: %q is not UTF-8", ErrInvalidSubject, subject)
		}
	}
	return nil
}

// checkNames refuses the names and subjects that a server would accept in error.
func (cfg *StreamConfig) checkNames() error {
	if err := checkStreamName(cfg.Name); err != nil {
		return err
	}
	subjects := slices.Clone(cfg.Subjects)
	if t := cfg.SubjectTransform; t != nil {
		subjects = append(subjects, t.Source, t.Destination)
	}
	if r := cfg.RePublish; r != nil {
		subjects = append(subjects, r.Source, r.Destination)
	}
	for _, source := range append([]*StreamSource{cfg.Mirror}, cfg.Sources...) {
		if source == nil {
			continue
		}
		// The name of an external stream goes into API subjects unchecked.
		if source.Name != "" && !api.IsName(source.Name) {
			return fmt.Errorf("%w: source %q", ErrInvalidStreamName, source.Name)
		}
		subjects = append(subjects, source.FilterSubject)
		for _, t := range source.SubjectTransforms {
			subjects = append(subjects, t.Source, t.Destination)
		}
		if e := source.External; e != nil {
			subjects = append(subjects, e.APIPrefix, e.DeliverPrefix)
		}
		if c := source.Consumer; c != nil {
			subjects = append(subjects, c.DeliverSubject)
		}
	}
	return checkUTF8(subjects...)
}

// checkNames is that of StreamConfig, for all but the consumer's own name.
func (cfg *ConsumerConfig) checkNames() error {
	if group := cfg.DeliverGroup; group != "" && (!wire.IsWord(group) || !utf8.ValidString(group)) {
		return fmt.Errorf("%w: DeliverGroup %q", hawser.ErrBadQueueName, group)
	}
	return cmp.Or(checkOptionalFilter(cfg.FilterSubject), checkUTF8(cfg.FilterSubjects...), checkUTF8(cfg.DeliverSubject))
}
