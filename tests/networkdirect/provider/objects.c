/* Reference counts and overlapped calls. */
#include "provider.h"

#include <stdio.h>

SRWLOCK lock = SRWLOCK_INIT;
static struct object *objects;

/* Where a pending call keeps the status that it will end with, and that a phase is left. */
#define OUTCOME(call) (call)->Offset
#define HAS_PHASE(call) (call)->OffsetHigh

void unlock(SRWLOCK **held)
{
	ReleaseSRWLockExclusive(*held);
}

void broken_rule(const char *rule)
{
	fprintf(stderr, "NetworkDirect: %s\n", rule);
	fflush(stderr);
	TerminateProcess(GetCurrentProcess(), BROKE_A_RULE);
	abort();
}

status unimplemented(void)
{
	broken_rule("the test provider lacks a method that was called");
}

static status used_after_release(void)
{
	broken_rule("an object was used after its release");
}

static const other_method released_table[16] = {[0 ... 15] = used_after_release};

void *create(const struct kind *kind, REFIID id, struct adapter *adapter)
{
	struct object *object = calloc(1, kind->size);

	REQUIRE(IsEqualGUID(id, kind->id), "an object was asked for by a wrong interface id");
	*object = (struct object){kind->table, kind, adapter ? hold(adapter) : NULL, 1, 0, objects};
	return objects = object;
}

void *hold(void *object)
{
	if (((struct object *)object)->references++ == 0)
		used_after_release();
	return object;
}

void let_go(void *self)
{
	struct object *object = self;

	if (!object || --object->references)
		return;
	REQUIRE(!object->calls, "an object was released before the result of its call was taken");
	if (object->kind->destroy)
		object->kind->destroy(object);
	object->table = released_table;
	let_go(object->adapter);
}

ULONG add_reference(void *object)
{
	LOCKED;
	return ((struct object *)hold(object))->references;
}

ULONG release(void *object)
{
	LOCKED;
	let_go(object);
	return ((struct object *)object)->references;
}

/* Tests ask this at their end, and fail unless the answer becomes S_OK. */
HRESULT WINAPI DllCanUnloadNow(void)
{
	static const struct object *reported;

	LOCKED;
	for (struct object *object = objects; object; object = object->next) {
		if (object->references) {
			if (object != reported)
				fprintf(stderr, "NetworkDirect: a %s is still held\n", object->kind->name);
			fflush(stderr);
			reported = object;
			return S_FALSE;
		}
	}
	return S_OK;
}

status cancel(void *self)
{
	struct object *object = self;

	LOCKED;
	if (object->kind->cancel)
		object->kind->cancel(object);
	return ND_SUCCESS;
}

static void begin(OVERLAPPED *call)
{
	REQUIRE(call && ResetEvent(call->hEvent), "an OVERLAPPED has no event");
	REQUIRE(call->Internal != ND_PENDING, "an OVERLAPPED is already in use");
	call->Internal = ND_PENDING;
	HAS_PHASE(call) = false;
}

status pend(void *object, OVERLAPPED **slot, OVERLAPPED *call)
{
	REQUIRE(!*slot, "the test provider takes one such call at a time");
	begin(*slot = call);
	((struct object *)object)->calls++;
	return ND_PENDING;
}

void finish(OVERLAPPED **slot, status result)
{
	if (!*slot)
		return;
	(*slot)->Internal = result;
	SetEvent((*slot)->hEvent);
	*slot = NULL;
}

static void CALLBACK finish_now(PTP_CALLBACK_INSTANCE instance, void *argument)
{
	OVERLAPPED *call = argument;

	(void)instance;
	LOCKED;
	finish(&call, OUTCOME(call));
}

status finish_soon(void *object, OVERLAPPED *call, status result)
{
	pend(object, &(OVERLAPPED *){NULL}, call);
	OUTCOME(call) = result;
	TrySubmitThreadpoolCallback(finish_now, call, NULL);
	return ND_PENDING;
}

void add_phase(OVERLAPPED *call)
{
	HAS_PHASE(call) = true;
}

status overlapped_result(void *self, OVERLAPPED *call, BOOL wait)
{
	struct object *object = self;

	if (wait)
		WaitForSingleObject(call->hEvent, INFINITE);
	LOCKED;
	REQUIRE(object->calls, "a result was asked of an object with no call under way");
	if (call->Internal == ND_PENDING)
		return ND_PENDING;
	object->calls--;
	return HAS_PHASE(call) ? finish_soon(object, call, call->Internal) : call->Internal;
}

void spawn(LPTHREAD_START_ROUTINE body, void *argument)
{
	CloseHandle(CreateThread(NULL, 0, body, argument, 0, NULL));
}
