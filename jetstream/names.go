package jetstream

import (
	"fmt"
	"unicode/utf8"

	"github.com/hawser/hawser/internal/jsapi"
	"github.com/hawser/hawser/internal/wire"
)

func checkStreamName(name string) error {
	switch {
	case name == "":
		return ErrStreamNameRequired
	case !jsapi.IsName(name):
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
	case !jsapi.IsName(name):
		return "", fmt.Errorf("%w: %q", ErrInvalidConsumerName, name)
	}
	return "CONSUMER." + operation + "." + stream + "." + name, nil
}

// checkFilter refuses what is no subject, and what JSON would turn into another.
func checkFilter(subject string) error {
	switch {
	case subject == "":
		return fmt.Errorf("%w: subject cannot be empty", ErrInvalidSubject)
	case !wire.IsFilter(subject) || !utf8.ValidString(subject):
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
